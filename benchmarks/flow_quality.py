"""Quality above native size on the small Flux, run on its embedded guidance and on CFG."""

from argparse import Namespace
from functools import cache
from typing import Any

import torch

import methods
import quality
import scenes
from flow_methods import FlowJob, enlarged, long_cascade
from methods import Job
from small_model.loader import SmallClip, load_model

EMBEDDED: dict[str, quality.Method] = {
    "direct": methods.direct,
    "enlarged": enlarged,
    "30 + 16 (+ 10), full": long_cascade,
    "fast": methods.cascade,
}
WITH_CFG: dict[str, quality.Method] = {name: EMBEDDED[name] for name in ("direct", "fast")}


def main(arguments: Namespace) -> None:
    for scale in arguments.scales:
        quality.compare(f"flow {scale**2}x", EMBEDDED, batches(arguments, scale, cfg=1), {})
        if scale == 2:
            quality.compare("flow 4x, CFG", WITH_CFG, batches(arguments, scale, scenes.CFG), {})


@cache
def small_flux() -> tuple[Any, SmallClip]:
    return load_model(kind="flux"), SmallClip("flux")


def batches(arguments: Namespace, scale: int, cfg: float) -> quality.Batches:
    """The UNet's prompts and seeds. The cfg and the embedded guidance multiply to its cfg."""
    model, clip = small_flux()

    def encoded(prompts: list[str]) -> list[Any]:
        text = torch.cat([clip(prompt)[0][0] for prompt in prompts])
        return [[text, {"pooled_output": None, "guidance": scenes.CFG / cfg}]]

    def for_flux(job: Job, prompts: list[str]) -> Job:
        changes = {"model": model, "positive": encoded(prompts), "negative": encoded([""])}
        return FlowJob(**vars(job) | changes | {"cfg": cfg})

    return [(for_flux(job, prompts), prompts) for job, prompts in scenes.batches(arguments, scale)]
