"""True-size SDXL on a GPU of which a tensor fills all but a small card's memory."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import torch
from comfy import model_management

import methods
import report
from frecas.nodes.host.memory import total_memory
from methods import Job
from stopwatch import measure

CARDS = [(4, 4), (6, 6), (8, 8), (12, 12), (24, 5)]  # GiB: in all, and left by other programs
CONTEXT = 2**29  # what a driver and a desktop take


def main(arguments: Namespace) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("small_cards needs a CUDA GPU with 13 GiB free.")
    job = methods.random_job("SDXL", 1)
    methods.direct(job)
    report.heading("Card", "Side", "Seconds", "Peak, MB", "Last stage's call")
    for (total, free), scale in itertools.product(CARDS, arguments.scales):
        with card_of(total * 2**30, free * 2**30 - CONTEXT) as filled:
            seconds, peak, call = run(replace(job, scale=scale))
        cells = scale * job.native, f"{seconds:.1f}", f"{(peak - filled) / 2**20:,.0f}", call
        report.row(f"{total} GiB, {free} free", *cells)


def run(job: Job) -> tuple[float, int, str]:
    latents = []

    def draw() -> None:
        latents.append(methods.cascade(job))
        assert job.decode(latents[0], ours=True).isfinite().all()

    seconds, peak = measure(draw)
    stage = latents[0]["frecas_stages"][-1].stage
    height, width = (stage.tiling.tile_on(stage.size) if stage.tiling else stage.size).times(8)
    return seconds, peak, f"{width}x{height}"


@contextmanager
def card_of(total: int, free: int) -> Iterator[int]:
    """Gives the bytes that were filled. The model starts in main memory."""
    model_management.unload_all_models()
    torch.cuda.empty_cache()
    total_memory.cache_clear()
    filling = torch.empty(torch.cuda.mem_get_info()[0] - free, dtype=torch.uint8, device="cuda")
    with patch.object(model_management, "get_total_memory", lambda _: total):
        yield len(filling)
