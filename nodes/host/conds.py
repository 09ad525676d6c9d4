"""Reads and rescales the parts of ComfyUI's conditioning that have a place on the canvas."""

from torch import Tensor

from ...frecas_core import Size, Window
from .hooks import Cond


def prompt_of(cond: Cond) -> Tensor:
    """The text that a prepared cond's pass attends to. For an area's negative, this alone is so."""
    return cond["model_conds"]["c_crossattn"].cond


def area_of(cond: Cond, canvas: Size) -> Window:
    """The part of the canvas that a prepared cond's pass sees."""
    height, width, y, x = cond.get("area") or (*canvas, 0, 0)
    return Window(y, x, min(height, canvas.height - y), min(width, canvas.width - x))


def rescale(cond: Cond, target: Size, stage: Size) -> Cond:
    """Refit what is measured on the target's canvas. ComfyUI refits masks, hints and fractions."""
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
    for key, new, old in zip(("target_height", "target_width"), stage, target, strict=True):
        if key in cond:
            cond[key] = round(cond[key] * new / old)
    return cond


def _rescale_span(start: int, length: int, old_side: int, new_side: int) -> tuple[int, int]:
    """Ends are rounded rather than lengths, so that areas which touch still do."""
    first = min(round(start * new_side / old_side), new_side - 1)
    return first, max(1, round((start + length) * new_side / old_side) - first)
