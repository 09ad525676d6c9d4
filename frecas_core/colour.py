"""Gives an enlarged image the colours of its source."""

import math

import torch
from torch import Tensor

from .canvas import Size, resize
from .tiling import WRAPS

BLOCKS = 4  # along the side of a square image; more would put halos round whatever has moved


def match_colour(image: Tensor, source: Tensor, wrap: str = "none") -> Tensor:
    """`image` with the broad colours of `source`, which may have any size. Both are in 0..1."""
    size = Size.of(image)
    grid = size.times(BLOCKS / math.sqrt(size.area))
    shift = resize(source, grid, "area").to(image) - resize(image, grid, "area")
    for axis, side, wraps in zip((-2, -1), size, WRAPS[wrap], strict=True):
        shift = (
            shift.movedim(axis, -1) @ _spread(shift.shape[axis], side, wraps).to(shift)
        ).movedim(-1, axis)
    return shift.add_(image).clamp_(0, 1)


def _spread(blocks: int, side: int, wraps: bool) -> Tensor:
    """Linear interpolation from blocks to pixels, as a matrix, since torch's own cannot wrap."""
    centres = (torch.arange(side) + 0.5) * blocks / side - 0.5
    apart = (centres - torch.arange(blocks)[:, None]).abs()
    weights = (1 - (apart.minimum(blocks - apart) if wraps else apart)).clamp(min=0)
    return weights / weights.sum(0)
