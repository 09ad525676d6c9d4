"""TFLOP of the calls that the nodes make on true-size Flux at cfg 1, VAE work included."""

from argparse import Namespace
from functools import partial

import methods
import report
from flow_methods import FlowJob, hiflow
from harness.cards import on_card
from harness.counting import counted, flux_prompt
from methods import Method


def main(arguments: Namespace) -> None:
    report.heading("TFLOP", *ROWS, "fast / HiFlow")
    for scale in arguments.scales:
        costs = {name: count(scale, method) for name, method in ROWS.items()}
        share = costs["fast"] / costs["HiFlow's schedule"]
        report.row(f"Flux {1024 * scale}", *(f"{c:,.0f}" for c in costs.values()), f"{share:.2f}")


def count(scale: int, method: Method) -> float:
    model, vae, bill = counted("Flux")
    on_card(model, vae)
    job = FlowJob(model, vae, flux_prompt(), flux_prompt(), 1024, scale, cfg=1)
    job.decode(method(job), ours=True)
    return bill.total


ROWS: dict[str, Method] = {
    "direct": methods.direct,
    "HiFlow's schedule": hiflow,
    "paper": partial(methods.cascade, preset="paper"),
    "fast": methods.cascade,
}
