"""Jobs past the stated limits, and bad numbers that arrive through links, are refused at once."""

import math
import signal
import sys
from contextlib import contextmanager

import psutil
import pytest
import torch
from comfy_api.latest import io

from frecas.frecas_core.limits import MAX_BOXES_TEXT, MAX_REGIONS
from frecas.nodes import NODES
from harness.calls import call, empty
from harness.spies import watch

NUMBERS = [
    (node.__name__, socket)
    for node in NODES
    for socket in node.define_schema().inputs
    if isinstance(socket, io.Int.Input | io.Float.Input)
]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -2])
def test_every_number_is_refused_by_name(value):
    assert len(NUMBERS) > 40
    for node_id, socket in NUMBERS:
        with pytest.raises(ValueError, match=f"^{socket.id} is {value}. Give a number"):
            call(node_id, **{socket.id: value})


def test_sigmas_and_latents_are_refused_by_name(job, tiny_vae):
    for level in (math.nan, math.inf, -1):
        with pytest.raises(ValueError, match="of sigmas is"):
            call("FreCaSSamplerCustom", sigmas=torch.tensor([1, level, 0]))
    for part in ("samples", "noise_mask"):
        latent = empty(64, 64) | {part: torch.full((1, 4, 8, 8), math.nan)}
        with pytest.raises(ValueError, match=f"latent_image has NaN .* {part}"):
            call("FreCaSSampler", vae=tiny_vae, **job | {"latent_image": latent})


@contextmanager
def capped():
    """Linux allows this process 512 MB and 10 s more. Other systems have no such caps."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2**29, before[1]))
    # RLIMIT_CPU would count from the process's start, on a clock that drifts under load.
    signal.setitimer(signal.ITIMER_PROF, 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        process.rlimit(psutil.RLIMIT_DATA, before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the cap")
def test_the_cap_on_memory_holds():
    with capped(), pytest.raises(RuntimeError, match="allocate"):
        torch.empty(2**30)


def refused_cheaply(message, node_id, **given):
    calls = watch(given["model"]) if "model" in given else []
    with capped(), pytest.raises(ValueError, match=message):
        call(node_id, **given)
    assert not calls


def test_a_canvas_past_the_limit(job, tiny_vae):
    vast = empty(16392, 16384)
    job |= {"latent_image": vast}
    message = "16392x16384 px, which is more area than"
    refused_cheaply(message, "FreCaSSampler", vae=tiny_vae, **job)
    refused_cheaply(message, "MultiDiffusionTiledSampler", **job)
    refused_cheaply(message, "MultiDiffusionDecode", samples=vast, vae=tiny_vae)
    tiles = call("MultiDiffusionTiles", model=job["model"])
    refused_cheaply(message, "KSampler", **job | {"model": tiles})
    given = {"model": job["model"], "vae": tiny_vae, "latent": empty(64, 128)}
    refused_cheaply("16384x32768 px", "FreCaSTransition", width=16384, gamma=0, **given)


def test_too_many_tiles(job, tiny_vae):
    job |= {"latent_image": empty(4096, 4096)}
    message = "number of tiles comes to .* Make the tiles larger"
    refused_cheaply(message, "MultiDiffusionTiledSampler", mode="paper", **job)
    recipe = call("FreCaSRecipe", tile_size=32)
    refused_cheaply(message, "FreCaSSampler", vae=tiny_vae, recipe=recipe, **job)


def test_too_many_regions(job):
    given = {"conditioning": job["positive"], "mask": torch.ones(1, 1, 1)}
    full = call("MultiDiffusionRegion", **given) * MAX_REGIONS
    refused_cheaply("regions comes to 257", "MultiDiffusionRegion", regions=full, **given)


BOX = '{"prompt": "a", "x": 0, "y": 0, "width": 1, "height": 1}'


@pytest.mark.parametrize(
    "text",
    [" " * (MAX_BOXES_TEXT + 1), "[" * 100_000, f'{{"boxes": [{", ".join([BOX] * 257)}]}}'],
    ids=["long", "deep", "many"],
)
def test_region_json_past_the_limits(text):
    refused_cheaply("boxes|regions", "MultiDiffusionRegionEditor", clip=object(), boxes=text)
