"""The time and the peak memory of a run."""

import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
import torch

from methods import ON_GPU


class Measured(NamedTuple):
    seconds: float
    peak: int  # bytes: of this process's allocations on a GPU, or else resident


def best_of[Key](
    runs: int, rows: dict[Key, Callable[[], object]], pid: int = 0
) -> dict[Key, Measured]:
    """The rows take turns, so that a slow spell of the machine falls on them all."""
    rounds = [{key: measure(run, pid) for key, run in rows.items()} for _ in range(runs)]
    return {key: min(one[key] for one in rounds) for key in rows}


def measure(run: Callable[[], object], pid: int = 0) -> Measured:
    process, done, resident = psutil.Process(pid or os.getpid()), threading.Event(), [0]

    def poll() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    if ON_GPU:
        torch.accelerator.reset_peak_memory_stats()
    else:
        threading.Thread(target=poll, daemon=True).start()
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    done.set()
    return Measured(seconds, torch.accelerator.max_memory_allocated() if ON_GPU else max(resident))
