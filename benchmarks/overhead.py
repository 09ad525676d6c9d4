"""The share of a whole run that is spent outside the network and the VAE."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

import methods
import report
from methods import ON_GPU, Job, Method

JOBS: dict[str, tuple[str, int, Method]] = {
    "SDXL, 4x the area": ("SDXL", 2, methods.cascade),
    "SDXL, 16x the area": ("SDXL", 4, methods.cascade),
    "SD1.5, 9:1 panorama": ("SD1.5", 9, methods.panorama),
    "SDXL at native size, in KSampler": ("SDXL", 1, methods.direct),
}


def main(arguments: Namespace) -> None:
    report.heading("Job", "Seconds", "In the network", "In the VAE", "Outside", "Share")
    for name, (family, scale, method) in JOBS.items():
        job = methods.random_job(family, scale)
        whole, network, vae = min(measure(job, method) for _ in range(arguments.runs))
        outside = whole - network - vae
        cells = (f"{seconds:.3f}" for seconds in (whole, network, vae, outside))
        report.row(name, *cells, f"{outside / whole:.1%}")


def measure(job: Job, method: Method) -> tuple[float, float, float]:
    """The seconds of one run: all, in the network, and in the VAE."""
    with (
        timed(job.model.model.diffusion_model, "forward") as network,
        timed(job.vae.first_stage_model, "encode") as encoder,
        timed(job.vae.first_stage_model, "decode") as decoder,
    ):
        start = time.perf_counter()
        job.decode(method(job), ours=True)
        whole = time.perf_counter() - start
    return whole, seconds_of(network), seconds_of(encoder + decoder)


@contextmanager
def timed(network: torch.nn.Module, name: str) -> Iterator[list[tuple[Any, Any]]]:
    """Gives a list of when each call of a method began and ended."""
    method, calls = getattr(network, name), []

    def call(*args: Any, **kwargs: Any) -> Any:
        start, result = now(), method(*args, **kwargs)
        calls.append((start, now()))
        return result

    with patch.object(network, name, call):
        yield calls


def now() -> Any:
    """On a GPU, a mark in its queue, so that nothing is made to wait."""
    if ON_GPU:
        return torch.accelerator.current_stream().record_event(torch.Event(enable_timing=True))
    return time.perf_counter()


def seconds_of(calls: list[tuple[Any, Any]]) -> float:
    return sum(start.elapsed_time(end) / 1000 if ON_GPU else end - start for start, end in calls)
