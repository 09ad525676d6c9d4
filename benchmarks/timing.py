"""Seconds and peak memory of whole runs: through the core, the nodes and the API queue."""

import itertools
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import comfy.model_management

import core_alone
import methods
import report
from frecas.nodes.host.families import native_of
from harness.calls import Prompt, run_node
from harness.server import Server, serve
from methods import Job, Method
from peer import diffusers_panorama
from region_methods import in_three_boxes
from stopwatch import best_of

CASCADES = methods.METHODS | {"core": core_alone.cascade}
PANORAMAS: dict[str, Method] = {
    "diffusers": partial(diffusers_panorama, steps=20),
    "paper": partial(methods.panorama, mode="paper"),
    "fast": methods.panorama,
    "core": core_alone.panorama,
}
REGIONS = {
    "masked": in_three_boxes("ComfyUI's masked conditioning"),
    "paper": in_three_boxes("the paper's bootstrapping"),
    "fast": in_three_boxes("the default"),
}
NOT_NODES = ("diffusers", "core")
SEEDS = itertools.count(1000)  # a new one for each run, so that the server caches none


def main(arguments: Namespace) -> None:
    checkpoint = arguments.checkpoint
    cascades, panoramas, regions = report.chosen(
        arguments.without, CASCADES, PANORAMAS, REGIONS, baseline="fast"
    )
    with serve(checkpoint and checkpoint.absolute().parent) as server:
        for file, family, rows, scales in (
            (checkpoint, "SDXL", cascades, arguments.scales),
            (None, "SD1.5", panoramas, [9]),
            (None, "SD1.5", regions, [1, 2]),
        ):
            side_by_side(server, file, family, rows, scales, arguments.runs)


def side_by_side(
    server: Server,
    checkpoint: Path | None,
    family: str,
    rows: dict[str, Method],
    scales: list[int],
    runs: int,
) -> None:
    def load(node: methods.Node) -> Sequence[Any]:
        if checkpoint:
            return methods.from_checkpoint(node, checkpoint, "a photograph")
        return methods.from_random(node, family)

    loaded = load(run_node)
    local = Job(*loaded, native=native_of(loaded[0]).pixels)

    def here(scale: int, name: str) -> None:
        job = replace(local, scale=scale, seed=next(SEEDS))
        result = rows[name](job)
        if name != "core":  # which gives its image
            job.decode(result, ours=name == "fast")

    def queued(scale: int, name: str) -> None:
        prompt = Prompt()
        job = Job(*load(prompt.add), local.native, scale, seed=next(SEEDS), node=prompt.add)
        prompt.add("PreviewAny", source=job.decode(rows[name](job), ours=name == "fast"))
        server.run(prompt)

    # One interface at a time, so that a GPU holds one copy of the model.
    keys = list(itertools.product(scales, rows))
    here(1, "fast")
    direct = best_of(runs, {key: partial(here, *key) for key in keys})
    comfy.model_management.unload_all_models()
    queued(1, "fast")
    prompts = {key: partial(queued, *key) for key in keys if key[1] not in NOT_NODES}
    by_queue = best_of(runs, prompts, server.pid)
    server.request("/free", {"unload_models": True})

    for scale in scales:
        title = f"{checkpoint.name if checkpoint else family}, {scale} x {local.native} px"
        report.heading(title, "Peak, MB", "Seconds", "Over fast", "API queue, s", "Over fast")
        for name in rows:
            cells = [f"{direct[scale, name].peak / 2**20:,.0f}"]
            for results in (direct, by_queue):
                if result := results.get((scale, name)):
                    ratio = result.seconds / results[scale, "fast"].seconds
                    cells += [f"{result.seconds:.2f}", f"{ratio:.2f}"]
            report.row(name, *cells)
