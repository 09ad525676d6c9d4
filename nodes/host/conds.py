"""Reads and rescales the parts of ComfyUI's conditioning that have a place on the canvas."""

import math
from collections.abc import Callable

import torch
from comfy.samplers import get_area_and_mult
from torch import Tensor

from ...frecas_core import Size, Window, background_weight, crop
from .hooks import Cond

PLACING = ("area", "mask", "strength", "mask_strength")


def prompt_of(cond: Cond) -> Tensor:
    """The text that a prepared cond's pass attends to. For an area's negative, this alone is so."""
    return cond["model_conds"]["c_crossattn"].cond


def area_of(cond: Cond, canvas: Size) -> Window:
    """The part of the canvas that a prepared cond's pass sees."""
    area = cond.get("area") or (*canvas, 0, 0)  # the sides and then the corner, frames first
    (*_, height, width), (*_, y, x) = area[: len(area) // 2], area[len(area) // 2 :]
    return Window(y, x, min(height, canvas.height - y), min(width, canvas.width - x))


def is_active(cond: Cond, level: float) -> bool:
    return cond.get("timestep_end", 0) <= level <= cond.get("timestep_start", math.inf)


def weight_of(cond: Cond, canvas: Size, batch: int, device: torch.device) -> Tensor:
    """How much ComfyUI lets a prepared cond count at each cell, as (batch, height, width)."""
    bare: Cond = {key: cond[key] for key in PLACING if key in cond} | {
        "model_conds": {},
        "uuid": None,
    }
    if "mask" in bare:
        bare["mask"] = bare["mask"].flatten(0, -3)
    if "area" in bare:
        y, x, height, width = area_of(cond, canvas)
        bare["area"] = (height, width, y, x)
    weight = torch.zeros(batch, 1, *canvas, device=device)
    crop(weight, area_of(cond, canvas)).copy_(get_area_and_mult(bare, weight, None).mult)
    return weight[:, 0]


def weighted(cond: Cond, weight: Tensor, ndim: int) -> Cond:
    """`ndim` is the latent's."""
    return {**cond, "mask": with_axes(weight, ndim - 1), "strength": 1.0, "mask_strength": 1.0}


def with_axes(planes: Tensor, ndim: int) -> Tensor:
    """Axes of length 1 go before the last two. Some latents have one for frames."""
    return planes.unflatten(-2, (*[1] * (ndim - planes.ndim), -1))


def share_out(conds: list[Cond], weight: Tensor, ndim: int) -> list[Cond]:
    """Conds that count `weight` together, in their own proportions. Idle ones are dropped."""
    placed = [cond for cond in conds if "default" not in cond]
    fillers = [{k: v for k, v in c.items() if k != "default"} for c in conds if "default" in c]
    shares = [weight_of(cond, Size.of(weight), len(weight), weight.device) for cond in placed]
    shares += [background_weight(weight, shares)] * len(fillers)
    scale = weight / sum(shares, torch.zeros_like(weight)).clamp(min=1e-12)
    pairs = zip(placed + fillers, (share * scale for share in shares), strict=True)
    return [weighted(cond, mask, ndim) for cond, mask in pairs if mask.any()]


def rescale(cond: Cond, target: Size, stage: Size, shrunk: Callable[[Tensor], Tensor]) -> Cond:
    """Refit what is measured on the target's canvas. ComfyUI refits masks, hints and fractions.

    `shrunk` brings a latent to the stage's size.
    """
    if stage == target:
        return cond

    def box(height: int, width: int, y: int, x: int) -> tuple[int, int, int, int]:
        top, rows = _rescale_span(y, height, target.height, stage.height)
        left, columns = _rescale_span(x, width, target.width, stage.width)
        return rows, columns, top, left

    cond = dict(cond)
    if "area" in cond and cond["area"][0] != "percentage":
        cond["area"] = box(*cond["area"])
    if "gligen" in cond and cond["gligen"][0] == "position":
        kind, network, boxes = cond["gligen"]
        cond["gligen"] = (kind, network, [(text, *box(*place)) for text, *place in boxes])
    if references := cond.get("reference_latents"):
        cond["reference_latents"] = [shrunk(r) if Size.of(r) == target else r for r in references]
    for key, new, old in zip(("target_height", "target_width"), stage, target, strict=True):
        if key in cond:
            cond[key] = round(cond[key] * new / old)
    return cond


def _rescale_span(start: int, length: int, old_side: int, new_side: int) -> tuple[int, int]:
    """Ends are rounded rather than lengths, so that areas which touch still do."""
    first = min(round(start * new_side / old_side), new_side - 1)
    return first, max(1, round((start + length) * new_side / old_side) - first)
