"""Drawn scenes: up to three coloured shapes on a grey, textured ground."""

import math
import random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
COLOURS = {
    "red": (220, 35, 35),
    "green": (35, 185, 55),
    "blue": (40, 70, 225),
    "yellow": (235, 215, 35),
    "purple": (190, 45, 205),
}
SHAPES = ("disc", "square", "triangle")
GROUNDS = ("gravel", "stripes", "tiles", "dots")
RADII = {1: (18, 48), 2: (16, 30), 3: (15, 24)}  # pixels, by the number of shapes
SUPERSAMPLING = 3


class Shape(NamedTuple):
    colour: str
    form: str
    x: float
    y: float
    radius: float


def draw_scene(rng: random.Random) -> tuple[str, np.ndarray]:
    """A caption and its (SIDE, SIDE, 3) image in 0..1. No two shapes share a colour."""
    shapes = place_shapes(rng, rng.choices(range(4), weights=(2, 8, 6, 4))[0])
    ground = rng.choice(GROUNDS)
    image = draw_ground(rng, ground)
    for shape in shapes:
        cover = outline(shape)[..., None]
        image = image * (1 - cover) + cover * np.array(COLOURS[shape.colour]) / 255
    named = " and ".join(f"{shape.colour} {shape.form}" for shape in shapes)
    return f"{named} on {ground}", image.clip(0, 1).astype(np.float32)


def place_shapes(rng: random.Random, count: int) -> list[Shape]:
    while True:
        shapes = []
        for colour in rng.sample(list(COLOURS), count):
            radius = rng.uniform(*RADII[count])
            x, y = (rng.uniform(0.9 * radius, SIDE - 0.9 * radius) for _ in "xy")
            shapes.append(Shape(colour, rng.choice(SHAPES), x, y, radius))
        if all(
            math.dist((a.x, a.y), (b.x, b.y)) > 1.1 * (a.radius + b.radius)
            for i, a in enumerate(shapes)
            for b in shapes[:i]
        ):
            return shapes


def outline(shape: Shape) -> np.ndarray:
    """How much of each pixel the shape covers."""
    x, y, r = (value * SUPERSAMPLING for value in (shape.x, shape.y, shape.radius))
    canvas = Image.new("L", (SIDE * SUPERSAMPLING,) * 2)
    pen = ImageDraw.Draw(canvas)
    if shape.form == "disc":
        pen.circle((x, y), r, fill=255)
    elif shape.form == "square":
        pen.regular_polygon((x, y, 1.15 * r), 4, fill=255)
    else:
        pen.regular_polygon((x, y + 0.2 * r, 1.2 * r), 3, fill=255)
    return np.asarray(canvas.reduce(SUPERSAMPLING)) / 255


def draw_ground(rng: random.Random, ground: str) -> np.ndarray:
    """A pattern at a wide range of scales, under a fine grain that enlargement cannot make up."""
    y, x = np.mgrid[:SIDE, :SIDE] + np.array([rng.uniform(0, 64) for _ in "yx"])[:, None, None]
    period = 14 * 2 ** rng.uniform(0, 1.8)
    frequency = 2 * math.pi / period
    if ground == "gravel":
        pattern = 0.7 * smooth_noise(rng, period / 3)
    elif ground == "stripes":
        pattern = np.tanh(period / 4 * np.sin(frequency * (x + y) / math.sqrt(2)))
    elif ground == "tiles":
        pattern = np.tanh(period * (0.85 - np.cos(frequency * np.stack([x, y])).max(axis=0)) / 2)
    else:
        pattern = np.tanh(period / 4 * (np.cos(frequency * x) + np.cos(frequency * y) - 0.8))
    shade = rng.uniform(0.4, 0.62) + 0.11 * pattern + 0.04 * smooth_noise(rng, 2.5)
    return shade[..., None] + np.array([rng.uniform(-0.015, 0.015) for _ in "rgb"])


def smooth_noise(rng: random.Random, grain: float) -> np.ndarray:
    cells = round(SIDE / grain)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(cells, cells))
    image = Image.fromarray(noise.astype(np.float32))
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
