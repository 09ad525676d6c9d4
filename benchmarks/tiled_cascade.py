"""What tiles cost the cascade at 16 times the area, and how well upscaling keeps its source."""

import math
import random
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import methods
import quality
import report
import scenes
from frecas.frecas_core import Size, resize
from harness.calls import run_node
from methods import Job
from small_model import measures
from small_model.scenes import SIDE, draw_scene


def main(arguments: Namespace) -> None:
    rows = {
        "whole": methods.cascade,
        "tiles of 2.25 native sides": partial(methods.cascade, tile_size=SIDE * 9 // 4),
        "plain tiled img2img": tiled_img2img,
    }
    [rows] = report.chosen(arguments.without, rows)
    quality.compare("tiled cascade", rows, list(scenes.batches(arguments, 4)), {})
    upscaling(arguments)


def tiled_img2img(job: Job, denoise: float = 0.45) -> Any:
    small = job.decode(job.sample("KSampler", latent_image=job.empty(1)))
    large = job.first("ImageScaleBy", image=small, upscale_method="bilinear", scale_by=job.scale)
    latent = job.first("VAEEncode", pixels=large, vae=job.vae)
    return job.sample("MultiDiffusionTiledSampler", latent_image=latent, denoise=denoise, steps=10)


def upscaling(arguments: Namespace) -> None:
    """Drawn scenes at twice their size, measured against their plain enlargement."""
    rows = {
        "enlarged only": {"change": 0},
        "change 0.25": {"change": 0.25},
        "default": {},
        "default, in tiles": {"recipe": run_node("FreCaSRecipe", tile_size=SIDE * 5 // 4)[0]},
    }
    columns = {"Extra objects": 2, "Layout drift": 3, "Mean shift, %": 2, "Detail": 2, "Seam": 1}
    report.heading("Upscale", *columns)
    sheet = {}
    for name, settings in rows.items():
        found = []
        for job, texts, sources in drawn_batches(arguments):
            given = job.guidance | {"vae": job.vae, "image": sources, "seed": job.seed}
            images = job.first("FreCaSUpscale", **given | settings)
            found += map(against_source, images, sources, texts)
            sheet.setdefault(name, images[:6])
        cells = ((one.get(column, math.nan) for one in found) for column in columns)
        report.row(name, *map(report.estimate, cells, columns.values()))
    report.contact_sheet("upscale", sheet)


def drawn_batches(arguments: Namespace) -> Iterator[tuple[Job, list[str], Tensor]]:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    for first in seeds[:: scenes.BATCH]:
        drawn = [draw_scene(random.Random(first + index)) for index in range(scenes.BATCH)]
        texts, images = [text for text, _ in drawn], [torch.tensor(image) for _, image in drawn]
        yield scenes.job_for(texts, first), texts, torch.stack(images)


def against_source(image: Tensor, source: Tensor, text: str) -> dict[str, float]:
    plain = resize(source.movedim(-1, 0), Size(*image.shape[:2])).movedim(0, -1)
    found = quality.measure(image, plain, text)
    if not measures.count_objects(source):
        del found["Layout drift"]
    found["Detail"] /= measures.fine_detail(source)
    return found | {"Mean shift, %": float((image - plain).mean((0, 1)).abs().max()) * 100}
