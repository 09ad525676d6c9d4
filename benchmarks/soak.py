"""The resident memory of one server over 200 mixed prompts, of which some are cancelled."""

import random
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
from comfy_extras.nodes_mask import SolidMask

import methods
import report
from harness.calls import CLASSES, Prompt
from harness.server import PromptError, Server, serve
from methods import Job

PROMPTS = 200
CLASSES["SolidMask"] = SolidMask


def main(_: Namespace) -> None:
    report.heading("Prompts", "Resident MB")
    with serve() as server:
        for index in range(PROMPTS):
            one_prompt(server, random.Random(index))
            if (index + 1) % 25 == 0:
                report.row(
                    index + 1, f"{psutil.Process(server.pid).memory_info().rss / 2**20:,.0f}"
                )


def one_prompt(server: Server, rng: random.Random) -> None:
    prompt, family = Prompt(), rng.choice(["SD1.5", "SDXL"])
    loaded = prompt.add("RandomModelLoader", family=family, reduced=True)
    job = Job(*loaded, native=64, scale=2, seed=rng.getrandbits(32), node=prompt.add)
    if rng.random() < 0.5:
        mask = job.first("SolidMask", value=0.5, width=8, height=8)
        regions = job.first("MultiDiffusionRegion", conditioning=job.negative, mask=mask)
        model = job.first(
            "MultiDiffusionApplyRegions", model=job.model, regions=regions, vae=job.vae
        )
        job = replace(job, model=model)
    recipe = {"native_size": 64, "late_steps": "2", "tile_size": rng.choice([0, 96])}
    kind = rng.choice(["cascade", "panorama", "upscale"])
    if kind == "upscale":
        given = {"image": job.first("EmptyImage", width=70, height=60), "seed": job.seed}
        given |= {"vae": job.vae, "recipe": job.first("FreCaSRecipe", **recipe)}
        images = job.first("FreCaSUpscale", **job.guidance | given)
    elif kind == "cascade":
        images = job.decode(methods.cascade(job, {"steps": 3}, **recipe), ours=True)
    else:
        images = job.decode(methods.panorama(job, steps=3, tile_width=64, wrap="x"), ours=True)
    prompt.add("PreviewImage", images=images)
    if rng.random() < 0.1:
        with suppress(PromptError):
            server.run(prompt, partial(cancel, server))
    else:
        server.run(prompt)


def cancel(server: Server, kind: str, _: Any) -> None:
    if kind == "progress":
        server.request("/interrupt", {})
