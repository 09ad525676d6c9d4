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
from cost import count
from frecas.frecas_core import Size
from harness.loader import NATIVE
from harness.networks import TINY_VAE, build_vae, random_prompt, tiny_model
from methods import ON_GPU, Job, Method

PUBLISHED_RATE = 1344 / 14  # TFLOP a second: FreCaS's SDXL 2048 in RectifiedHR's table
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
    if not ON_GPU:
        estimate(arguments.runs)


def estimate(runs: int) -> None:
    """Images of true size, with networks that answer at once, against their counted cost."""
    report.heading("At true size", "Seconds outside", "Seconds inside at 96 TFLOP/s", "Share")
    for name, (family, scale, method) in JOBS.items():
        job = instant_job(family, scale)
        outside = min(measure(job, method)[0] for _ in range(runs))
        inside = count(family, scale, method, True) / PUBLISHED_RATE
        report.row(name, f"{outside:.2f}", f"{inside:.1f}", f"{outside / (inside + outside):.1%}")


def instant_job(family: str, scale: int) -> Job:
    model, vae = tiny_model(family), build_vae(**TINY_VAE)
    model.model_options["frecas_native_size"] = NATIVE[family]
    model.model.diffusion_model.forward = lambda x, *_, **__: x
    blank = torch.zeros(1, 3, 1100, 1100).movedim(1, -1)  # laid out as ComfyUI's decode gives it
    vae.decode = lambda z: blank[:, : z.shape[-2] * 8, : z.shape[-1] * 8]
    vae.encode = lambda image: torch.zeros(len(image), 4, *Size(*image.shape[1:3]).times(1 / 8))
    return Job(model, vae, random_prompt(model, 1), random_prompt(model, 2), NATIVE[family], scale)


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
