"""How well shapes fill their masks, over random layouts of two to four regions."""

import random
from argparse import Namespace
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

import report
import scenes
from region_methods import ROWS, Placed
from small_model import measures
from small_model.scenes import COLOURS, GROUNDS, SHAPES, SIDE, Shape, outline

LEAST_LAYOUTS = 50


class Layout(NamedTuple):
    ground: str
    shapes: list[Shape]

    def masks(self) -> Tensor:
        return torch.stack([torch.from_numpy(outline(shape)).float() for shape in self.shapes])

    def regions(self) -> Placed:
        _, clip, _ = scenes.small_model()
        prompts = (clip(f"{shape.colour} {shape.form} on {self.ground}") for shape in self.shapes)
        return list(zip(prompts, self.masks().split(1), strict=True))


def random_layout(rng: random.Random) -> Layout:
    colours = rng.sample(list(COLOURS), rng.randint(2, 4))
    while True:
        shapes = []
        for colour in colours:
            radius = rng.uniform(16, 30)
            x, y = (rng.uniform(radius, SIDE - radius) for _ in "xy")
            shapes.append(Shape(colour, rng.choice(SHAPES), x, y, radius))
        gaps = (
            max(abs(a.x - b.x), abs(a.y - b.y)) - a.radius - b.radius
            for a, b in combinations(shapes, 2)
        )
        if min(gaps) > 0:
            return Layout(rng.choice(GROUNDS), shapes)


def main(arguments: Namespace) -> None:
    first = arguments.first_seed
    seeds = range(first, first + max(arguments.samples, LEAST_LAYOUTS))
    layouts = {seed: random_layout(random.Random(seed)) for seed in seeds}
    sheet = {"masks": [painted(layout) for layout in layouts.values()][:10]}
    report.heading(f"{len(layouts)} layouts", "IoU")
    for name, method in ROWS.items():
        images, scores = [], []
        for seed, layout in layouts.items():
            job = scenes.job_for([layout.ground], seed)
            images.append(job.decode(method(job, layout.regions()))[0])
            scores.append(mean_iou(images[-1], layout))
        report.row(name, report.estimate(scores))
        sheet[name] = images[:10]
    report.contact_sheet("regions", sheet)


def mean_iou(image: Tensor, layout: Layout) -> float:
    drawn, wanted = measures.colour_masks(image), layout.masks() > 0.5
    ious = [
        measures.iou(drawn[s.colour], mask) for s, mask in zip(layout.shapes, wanted, strict=True)
    ]
    return sum(ious) / len(ious)


def painted(layout: Layout) -> Tensor:
    colours = torch.tensor([COLOURS[shape.colour] for shape in layout.shapes]) / 255
    return torch.einsum("nhw,nc->hwc", layout.masks(), colours).clamp(0, 1)
