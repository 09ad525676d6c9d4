"""Seconds, peak tensor memory and counted cost when a job is ten times its usual size."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import methods
import region_methods
import report
from cost import count
from growth import CARDS, LiveBytes
from harness.cards import on_card
from methods import Job
from stopwatch import best_of

type Scaled = Callable[[Job, int], Any]


def cascade(areas: int, job: Job, times: int) -> Any:
    return methods.cascade(replace(job, scale=(areas * times) ** 0.5))


def panorama(job: Job, times: int) -> Any:
    return methods.panorama(replace(job, scale=9 * times))


def regions(job: Job, times: int) -> Any:
    placed = [(job.positive, mask[None, None]) for mask in torch.eye(4 * times)]
    return region_methods.ours(job, placed, latent_image=job.empty(5, 1))


JOBS: dict[str, tuple[str, Scaled]] = {
    "SDXL cascade, 4 native areas": ("SDXL", partial(cascade, 4)),
    "SDXL cascade, 16 native areas": ("SDXL", partial(cascade, 16)),
    "SD1.5 panorama, 9 native sides": ("SD1.5", panorama),
    "SD1.5, 4 regions": ("SD1.5", regions),
}


def main(arguments: Namespace) -> None:
    report.heading("Job", "Seconds", "Tenfold, s", "Ratio", "Peak MB", "Tenfold, MB", "Ratio")
    for name, (family, method) in JOBS.items():
        job = methods.random_job(family, 1)
        if family == "SDXL":
            on_card(job.model, job.vae, CARDS["small"] * job.native / 8)
        sizes = {times: partial(draw, method, job, times) for times in (1, 10)}
        seconds = [one.seconds for one in best_of(arguments.runs, sizes).values()]
        peaks = list(map(peak_of, sizes.values()))
        cells = (f"{x:.1f}" for usual, ten in (seconds, peaks) for x in (usual, ten, ten / usual))
        report.row(name, *cells)
    report.heading("At true size", "TFLOP", "Tenfold, TFLOP", "Ratio")
    for name, (family, method) in JOBS.items():
        if family == "SDXL":
            usual, ten = (
                count(family, 1, partial(method, times=times), True, CARDS["small"])
                for times in (1, 10)
            )
            report.row(name, f"{usual:,.0f}", f"{ten:,.0f}", f"{ten / usual:.1f}")


def draw(method: Scaled, job: Job, times: int) -> None:
    job.decode(method(job, times), ours=True)


def peak_of(run: Callable[[], None]) -> float:
    with LiveBytes() as tracker:
        run()
    return tracker.peak / 2**20
