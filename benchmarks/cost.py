"""TFLOP of the calls that the nodes make, final decode included, on the true architectures."""

import math
from argparse import Namespace
from functools import partial

import methods
import report
from harness.cards import on_card
from harness.counting import counted
from harness.loader import NATIVE
from harness.networks import random_prompt
from methods import Job, Method

# The DDIM schedules that give the authors' 40 and 30 steps before SD's exit levels.
SD_FIRST_STEPS = {2: 43, 4: 37}


def main(arguments: Namespace) -> None:
    report.heading("TFLOP", *methods.METHODS, "paper / fast")
    for family, native in NATIVE.items():
        for scale in arguments.scales:
            rows = dict(methods.METHODS)
            if family != "SDXL":
                rows["paper"] = partial(methods.paper, first_steps=SD_FIRST_STEPS[scale])
            costs = {name: count(family, scale, rows[name], name == "fast") for name in rows}
            cells = (f"{cost:,.0f}" for cost in costs.values())
            report.row(
                f"{family} {native * scale}", *cells, f"{costs['paper'] / costs['fast']:.2f}"
            )
    report.heading("TFLOP", "paper", "fast", "paper / fast")
    slow, fast = (
        count("SD1.5", 9, partial(methods.panorama, mode=mode), mode == "fast")
        for mode in ("paper", "fast")
    )
    report.row("SD1.5 4608x512, 20 steps", f"{slow:,.0f}", f"{fast:,.0f}", f"{slow / fast:.2f}")


def count(
    family: str, scale: int, method: Method, our_decoder: bool, call_sides: float = math.inf
) -> float:
    """`call_sides` is the largest call that the card takes, in native sides."""
    model, vae, bill = counted(family, NATIVE[family])
    on_card(model, vae, call_sides * NATIVE[family] / 8)
    job = Job(model, vae, random_prompt(model, 1), random_prompt(model, 2), NATIVE[family], scale)
    job.decode(method(job), our_decoder)
    return bill.total
