"""Regions as boxes, in the JSON text that the editor saves and API clients write."""

import json
from dataclasses import MISSING, dataclass, fields
from typing import Any

import torch
from torch import Tensor

from .canvas import Size
from .checks import check_range
from .limits import MAX_BOXES_TEXT, check_count

VERSION = 1
ROUNDING = 1e-3  # how far a box may run past the canvas, as thirds written in decimals do
EXAMPLE = '{"prompt": "a boat", "x": 0.1, "y": 0.5, "width": 0.4, "height": 0.3}'
WRONG_FORM = f'boxes must have the form {{"version": {VERSION}, "boxes": [{EXAMPLE}]}}.'


@dataclass(frozen=True)
class Box:
    """In fractions of the canvas's sides, from its top left corner."""

    prompt: str
    x: float
    y: float
    width: float
    height: float
    weight: float = 1
    feather: float = 0  # the width of the fade, which is centred on the box's edge

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise ValueError("it has no prompt. Give it some text, or delete the box.")
        for name, high in dict(x=1, y=1, width=1, height=1, weight=10, feather=0.5).items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise ValueError(f"{name} is {json.dumps(value)}. Give a number, without quotes.")
            check_range(name, value, 0, high)
        for start, length in (("x", "width"), ("y", "height")):
            first, extent = getattr(self, start), getattr(self, length)
            if min(extent, 1 - first) < ROUNDING or first + extent > 1 + ROUNDING:
                raise ValueError(
                    f"{start} is {first:g} and {length} is {extent:g}. Give fractions of the "
                    f"canvas that add up to at most 1, with a {length} of at least {ROUNDING}."
                )

    def mask(self, size: Size) -> Tensor:
        return torch.outer(
            _profile(self.y, self.height, self.feather, size.height),
            _profile(self.x, self.width, self.feather, size.width),
        )


def parse_boxes(text: str) -> list[Box]:
    boxes = []
    for number, entry in enumerate(_entries(text), 1):
        try:
            boxes.append(_box(entry))
        except ValueError as error:
            raise ValueError(f"boxes, box {number}: {error}") from None
    return boxes


def _entries(text: str) -> list[Any]:
    check_count("The length of boxes", len(text), MAX_BOXES_TEXT, "Use fewer or shorter prompts.")
    text = text.removeprefix("\ufeff")
    if not text.strip():
        return []
    try:
        document = json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"boxes is not JSON at line {error.lineno}, column {error.colno}, near "
            f"{text[max(error.pos - 15, 0) : error.pos + 15]!r}: {error.msg}. Mend the text there."
        ) from None
    except RecursionError:
        raise ValueError(WRONG_FORM) from None
    if isinstance(document, dict) and document.setdefault("version", VERSION) != VERSION:
        raise ValueError(
            f"boxes has a version other than {VERSION}, which is the one this release reads. "
            f'Update the pack, or write "version": {VERSION}.'
        )
    match document:
        case {"version": _, "boxes": list(entries), **others} if not others:
            return entries
    raise ValueError(WRONG_FORM)


def _box(entry: Any) -> Box:
    if not isinstance(entry, dict):
        raise ValueError(f"it is not an object. Write it as in {EXAMPLE}.")
    names = [field.name for field in fields(Box)]
    if unknown := [name for name in entry if name not in names]:
        raise ValueError(f"{unknown[0]!r} is not a key. The keys are: {', '.join(names)}.")
    if missing := [f.name for f in fields(Box) if f.default is MISSING and f.name not in entry]:
        raise ValueError(f"{missing[0]} is missing. Write the box as in {EXAMPLE}.")
    return Box(**entry)


def _profile(start: float, length: float, feather: float, cells: int) -> Tensor:
    """Boxes that touch fade into each other with a sum of 1. The canvas's border is no edge."""
    centres = (torch.arange(cells) + 0.5) / cells

    def past(edge: float) -> Tensor:
        if not ROUNDING / 2 < edge < 1 - ROUNDING / 2:
            return torch.full_like(centres, edge < 0.5)
        return ((centres - edge) / max(feather, 1 / cells) + 0.5).clamp(0, 1)

    return past(start) - past(start + length)
