"""Seconds spent outside the network and the VAE at true size: both are made to answer at once."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch

import methods
import report
from cost import count
from frecas.frecas_core import Size
from harness.loader import NATIVE
from harness.networks import TINY_VAE, build_vae, random_prompt, tiny_model
from methods import Job

PUBLISHED_RATE = 1344 / 14  # TFLOP a second: FreCaS's SDXL 2048 in RectifiedHR's table
JOBS: dict[str, tuple[str, int, Callable[[Job], Any]]] = {
    "SDXL 2048": ("SDXL", 2, methods.cascade),
    "SDXL 4096": ("SDXL", 4, methods.cascade),
    "SD1.5 4608x512": ("SD1.5", 9, methods.panorama),
}


def main(_: Namespace) -> None:
    report.heading("Job", "Seconds outside", "Seconds inside at 96 TFLOP/s", "Share")
    for name, (family, scale, method) in JOBS.items():
        outside = min(seconds_outside(family, scale, method) for _ in range(5))
        inside = count(family, scale, method, True) / PUBLISHED_RATE
        report.row(name, f"{outside:.2f}", f"{inside:.1f}", f"{outside / (inside + outside):.1%}")


def seconds_outside(family: str, scale: int, method: Callable[[Job], Any]) -> float:
    model, vae = tiny_model(family), build_vae(**TINY_VAE)
    model.model_options["frecas_native_size"] = NATIVE[family]
    model.model.diffusion_model.forward = lambda x, *_, **__: x
    blank = torch.zeros(1, 3, 1100, 1100).movedim(1, -1)
    vae.decode = lambda z: blank[:, : z.shape[-2] * 8, : z.shape[-1] * 8]
    vae.encode = lambda image: torch.zeros(len(image), 4, *Size(*image.shape[1:3]).times(1 / 8))
    job = Job(model, vae, random_prompt(model, 1), random_prompt(model, 2), NATIVE[family], scale)
    start = time.perf_counter()
    job.decode(method(job), ours=True)
    return time.perf_counter() - start
