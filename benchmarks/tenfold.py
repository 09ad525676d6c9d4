"""Seconds and peak tensor memory when a job is ten times its usual size, on a tiny network."""

import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

import methods
import report
from growth import LiveBytes
from harness.cards import on_card
from harness.networks import TINY_VAE, build_vae, random_prompt, tiny_model
from methods import Job

STEPS = {"steps": 4}


def cascade(job: Job, times: int) -> Any:
    return job.sample("FreCaSSampler", vae=job.vae, latent_image=job.empty(4 * times**0.5), **STEPS)


def panorama(job: Job, times: int) -> Any:
    return methods.panorama(replace(job, scale=9 * times), **STEPS)


def regions(job: Job, times: int) -> Any:
    chain = None
    for mask in torch.eye(4 * times):
        given = {"conditioning": job.positive, "mask": mask[None, None], "regions": chain}
        chain = job.first("MultiDiffusionRegion", **given)
    given = {"regions": chain, "vae": job.vae, "latent_image": job.empty(5, 1)}
    return job.sample("MultiDiffusionRegionSampler", **given | STEPS)


def main(_: Namespace) -> None:
    model, vae = tiny_model(), build_vae(**TINY_VAE)
    on_card(model, vae, 18)
    job = Job(model, vae, random_prompt(model, 1), random_prompt(model, 2), native=64)
    report.heading("Job", "Seconds", "Tenfold, s", "Ratio", "Peak MB", "Tenfold, MB", "Ratio")
    for method in (cascade, panorama, regions):
        method(job, 1)
        seconds, peaks = zip(*(measure(method, job, times) for times in (1, 10)), strict=True)
        cells = (f"{x:.1f}" for usual, ten in (seconds, peaks) for x in (usual, ten, ten / usual))
        report.row(method.__name__, *cells)


def measure(method: Callable[[Job, int], Any], job: Job, times: int) -> tuple[float, float]:
    start = time.process_time()
    method(job, times)
    seconds = time.process_time() - start
    with LiveBytes() as tracker:
        method(job, times)
    return seconds, tracker.peak / 2**20
