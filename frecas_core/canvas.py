"""Sizes, windows and their fusion. Height and width are always a tensor's last two axes."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate


class Size(NamedTuple):
    """In latent cells, unless a name says pixels."""

    height: int
    width: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Size":
        return cls(*tensor.shape[-2:])

    @property
    def area(self) -> int:
        return self.height * self.width

    def times(self, factor: float) -> "Size":
        return Size(*(max(1, round(side * factor)) for side in self))


class Window(NamedTuple):
    """A box on a canvas. What runs past an edge continues from the opposite one."""

    y: int
    x: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return Size(self.height, self.width)

    def grown_to(self, size: Size) -> "Window":
        """A window of `size` with the same centre."""
        y, x = self.y - (size.height - self.height) // 2, self.x - (size.width - self.width) // 2
        return Window(y, x, *size)

    def times(self, factor: int) -> "Window":
        return Window(*(value * factor for value in self))


type Piece = tuple[Window, Tensor, Tensor | float]
"""A window, its values, and their weight."""


def resize(tensor: Tensor, size: Size, method: str = "bilinear", antialias: bool = False) -> Tensor:
    if Size.of(tensor) == size:
        return tensor
    planes = tensor.reshape(-1, 1, *tensor.shape[-2:])  # twice as fast on a CPU as three channels
    resized = interpolate(planes, size, mode=method, antialias=antialias)
    return resized.view(*tensor.shape[:-2], *size)


def crop(canvas: Tensor, window: Window) -> Tensor:
    """The window's contents: a view of `canvas` unless the window wraps."""
    for axis, start, length in ((-2, window.y, window.height), (-1, window.x, window.width)):
        runs = _runs(start, length, canvas.shape[axis])
        parts = [canvas.narrow(axis, run.start, run.stop - run.start) for run, _ in runs]
        canvas = torch.cat(parts, axis) if len(parts) > 1 else parts[0]
    return canvas


def bounds(support: Tensor) -> Window:
    """The smallest window around the cells that are set in a (height, width) mask."""
    (top, bottom), (left, right) = (support.any(a).nonzero()[[0, -1], 0].tolist() for a in (1, 0))
    return Window(top, left, bottom + 1 - top, right + 1 - left)


def fuse(size: Size, pieces: Iterable[Piece]) -> Tensor:
    """MultiDiffusion's Eq. 5, sum(weight * values) / sum(weight), in float32.

    Pieces are taken one at a time, so a generator keeps one in memory. Uncovered cells are 0.
    """
    total = coverage = None
    for window, values, weight in pieces:
        values = values if total is None else values.to(total.device)  # with several GPUs
        weight = torch.as_tensor(weight, dtype=torch.float32, device=values.device)
        weight = weight.expand(*weight.shape[:-2], *window.size)
        if total is None or coverage is None:
            total = weight.new_zeros(*values.shape[:-2], *size)
            coverage = weight.new_zeros(*weight.shape[:-2], *size)
        for (rows, own_rows), (columns, own_columns) in product(
            _runs(window.y, window.height, size.height), _runs(window.x, window.width, size.width)
        ):
            share = weight[..., own_rows, own_columns]
            total[..., rows, columns].addcmul_(values[..., own_rows, own_columns], share)
            coverage[..., rows, columns] += share
    if total is None or coverage is None:
        raise ValueError("pieces is empty. Give at least one window.")
    return total.div_(coverage.clamp_(min=torch.finfo(torch.float32).tiny))


def _runs(start: int, length: int, side: int) -> Iterator[tuple[slice, slice]]:
    """Split a span at each edge it crosses: (slice of the canvas, slice of the window)."""
    done = 0
    while done < length:
        at = (start + done) % side
        run = min(length - done, side - at)
        yield slice(at, at + run), slice(done, done + run)
        done += run
