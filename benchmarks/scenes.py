"""Batches of prompts for the small model, each image with noise of its own."""

import random
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from methods import Job
from small_model.loader import SmallClip, load_model
from small_model.network import load_vae
from small_model.scenes import COLOURS, GROUNDS, SHAPES, SIDE

BATCH = 8
CFG = 3.0


@cache
def small_model() -> tuple[Any, SmallClip, Any]:
    """Its VAE remembers its answers, since many rows share their first stage."""
    vae = load_vae()
    vae.first_stage_model.to(memory_format=torch.channels_last)  # much faster on a CPU
    vae.encode, vae.decode = remembering(vae.encode), remembering(vae.decode)
    return load_model(), SmallClip(), vae


def remembering(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    known: dict[int, Tensor] = {}

    def remembered(batch: Tensor) -> Tensor:
        keys = [hash(one.cpu().contiguous().numpy().tobytes()) for one in batch]
        for key, one in zip(keys, batch.split(1), strict=True):
            if key not in known:
                known[key] = function(one).half()
        return torch.cat([known[key] for key in keys]).float()

    return remembered


def any_scene(rng: random.Random) -> str:
    colours = rng.sample(list(COLOURS), rng.randint(1, 3))
    shapes = " and ".join(f"{colour} {rng.choice(SHAPES)}" for colour in colours)
    return f"{shapes} on {rng.choice(GROUNDS)}"


def job_for(prompts: list[str], seed: int, scale: int = 1) -> Job:
    model, clip, vae = small_model()
    positive = [[torch.cat([clip(prompt)[0][0] for prompt in prompts]), {}]]
    return Job(model, vae, positive, clip(""), SIDE, scale, len(prompts), CFG, seed)


def batches(
    arguments: Namespace, scale: int, draw: Callable[[random.Random], str] = any_scene
) -> Iterator[tuple[Job, list[str]]]:
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.samples, BATCH):
        prompts = [draw(random.Random(seed + index)) for index in range(BATCH)]
        yield job_for(prompts, seed, scale), prompts
