"""Seconds and peak memory of whole runs, through the nodes and through the API queue."""

import itertools
import os
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import comfy.model_management
import psutil
import torch

import core_alone
import methods
import report
from frecas.nodes.host.families import native_of
from harness.calls import Prompt, run_node
from harness.server import Server, serve
from methods import ON_GPU, Job, Method
from peer import diffusers_panorama

CORE = "fast, from the core alone"
PANORAMAS: dict[str, Method] = {
    "diffusers": partial(diffusers_panorama, steps=20),
    "paper": partial(methods.panorama, mode="paper"),
    "fast": methods.panorama,
    CORE: core_alone.panorama,
}
CASCADES = methods.METHODS | {CORE: core_alone.cascade}
SEEDS = itertools.count(1000)  # a new one for each run, so that the server caches none
BRIEF = 10  # seconds


def main(arguments: Namespace) -> None:
    checkpoint = arguments.checkpoint
    with serve(checkpoint and checkpoint.absolute().parent) as server:
        side_by_side(server, checkpoint, "SDXL", CASCADES, arguments.scales)
        side_by_side(server, None, "SD1.5", PANORAMAS, [9])


def side_by_side(
    server: Server, checkpoint: Path | None, family: str, rows: dict[str, Method], scales: list[int]
) -> None:
    def load(node: methods.Node) -> Sequence[Any]:
        if checkpoint:
            return methods.from_checkpoint(node, checkpoint, "a photograph")
        return methods.from_random(node, family)

    loaded = load(run_node)
    local = Job(*loaded, native=native_of(loaded[0]).pixels)

    def through_nodes(name: str, scale: int) -> None:
        job = replace(local, scale=scale, seed=next(SEEDS))
        result = rows[name](job)
        if name != CORE:
            job.decode(result, ours=name == "fast")

    def through_queue(name: str, scale: int) -> None:
        prompt = Prompt()
        job = Job(*load(prompt.add), local.native, scale, seed=next(SEEDS), node=prompt.add)
        prompt.add("PreviewAny", source=job.decode(rows[name](job), ours=name == "fast"))
        server.run(prompt)

    # One interface at a time, so that a GPU holds one copy of the model.
    seconds, peaks = {}, {}
    for interface, pid in ((through_nodes, os.getpid()), (through_queue, server.pid)):
        interface("fast", 1)
        for scale, name in itertools.product(scales, rows):
            if name not in ("diffusers", CORE) or interface is through_nodes:
                key = scale, name, interface
                seconds[key], peaks[key] = warm_measure(partial(interface, name, scale), pid)
        comfy.model_management.unload_all_models()
    server.request("/free", {"unload_models": True})
    for scale in scales:
        title = f"{checkpoint.name if checkpoint else family}, {scale} x {local.native} px"
        report.heading(title, "Nodes, s", "Over fast", "Peak, MB", "API queue, s", "Over fast")
        for name in rows:
            cells = [
                (f"{seconds[key]:.2f}", f"{seconds[key] / seconds[scale, 'fast', key[2]]:.2f}")
                if key in seconds
                else ("", "")
                for key in ((scale, name, through_nodes), (scale, name, through_queue))
            ]
            report.row(
                name, *cells[0], f"{peaks[scale, name, through_nodes] / 2**20:,.0f}", *cells[1]
            )


def warm_measure(run: Callable[[], None], pid: int) -> tuple[float, int]:
    """A brief run is made twice, or setting up kernels for its shapes would count."""
    seconds, peak = measure(run, pid)
    return measure(run, pid) if seconds < BRIEF else (seconds, peak)


def measure(run: Callable[[], None], pid: int) -> tuple[float, int]:
    """Seconds, and the peak of the GPU's allocations or else of the process's resident bytes."""
    process, done, resident = psutil.Process(pid), threading.Event(), [0]

    def poll() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    if ON_GPU:
        torch.accelerator.reset_peak_memory_stats()
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    done.set()
    return seconds, torch.accelerator.max_memory_allocated() if ON_GPU else max(resident)
