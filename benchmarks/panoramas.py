"""Seams in panoramas of three native sides, on the small model."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import report
import scenes
from methods import Job, Method, panorama
from peer import diffusers_panorama
from small_model import measures

SCALE = 3
ROWS: dict[str, Callable[..., Any]] = {
    "tiles side by side": partial(panorama, mode="paper", overlap=1),
    "diffusers": diffusers_panorama,
    "paper": partial(panorama, mode="paper"),
    "fast": panorama,
}


def main(arguments: Namespace) -> None:
    jobs = [
        job
        for job, _ in scenes.batches(arguments, SCALE, lambda rng: rng.choice(measures.SEAMLESS))
    ]
    sheet = {}
    report.heading("Panorama", "Steps", "Worst seam", "Fine detail, x1000")
    for steps in (8, 30):
        for name, method in ROWS.items():
            images = draw(jobs, partial(method, steps=steps))
            seams = report.estimate(map(measures.worst_seam, images), 1)
            detail = report.estimate((1000 * measures.fine_detail(image) for image in images), 1)
            report.row(name, steps, seams, detail)
            sheet[f"{name}, {steps} steps"] = images[:3]
    report.heading("Wrap", "Step at the edge", "Step inside")
    for wrap in ("none", "x"):
        images = draw(jobs, partial(panorama, wrap=wrap))
        steps_across = torch.stack([measures.column_steps(image) for image in images])
        places = steps_across[:, 0], steps_across[:, 8::8].mean(1)
        report.row(wrap, *(report.estimate(place.tolist(), 1) for place in places))
        sheet[f"wrap {wrap}, its edge in the middle"] = images[:3].roll(images.shape[2] // 2, 2)
    report.contact_sheet("panoramas", sheet)


def draw(jobs: list[Job], method: Method) -> torch.Tensor:
    return torch.cat([job.decode(method(job), ours=True) for job in jobs])
