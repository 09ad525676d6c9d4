"""Seconds of whole runs through the nodes on Flux with random weights, at cfg 1."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from comfy.model_management import get_torch_device

import methods
import report
from flow_methods import FlowJob, hiflow
from harness.counting import flux_prompt
from harness.flow_networks import TRUE_FLUX, build_transformer
from harness.networks import build_vae, patcher_of
from methods import Method
from stopwatch import best_of


def main(arguments: Namespace) -> None:
    if not methods.ON_GPU:
        raise SystemExit("flow_timing needs a GPU with 40 GB. flow_cost runs without one.")
    job = true_flux()
    report.heading("Seconds", "HiFlow's schedule", "fast", "fast / HiFlow")
    for scale in arguments.scales:
        rows = {m: partial(draw, replace(job, scale=scale), m) for m in (hiflow, methods.cascade)}
        slow, fast = (one.seconds for one in best_of(arguments.runs, rows).values())
        report.row(f"Flux {1024 * scale}", f"{slow:.1f}", f"{fast:.1f}", f"{fast / slow:.2f}")


def true_flux(**changes: Any) -> FlowJob:
    model = build_transformer("Flux", get_torch_device(), torch.bfloat16, **TRUE_FLUX | changes)
    vae = build_vae(None, z_channels=16)
    return FlowJob(patcher_of(model), vae, flux_prompt(), flux_prompt(), 1024, cfg=1)


def draw(job: FlowJob, method: Method) -> None:
    job.decode(method(job), ours=True)
