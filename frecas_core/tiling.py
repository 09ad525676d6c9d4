"""Where the tiles of a canvas lie, and how much each of their cells counts."""

import math
import random
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from .canvas import Size, Window
from .checks import check_choice
from .limits import MAX_TILES, check_count

WRAPS = {"none": (False, False), "x": (False, True), "y": (True, False), "both": (True, True)}
OVERLAPS = {"fast": 1 / 8, "paper": 7 / 8}  # of the tile, by mode
GRAIN = 4  # cells; sizes that are chosen are multiples of it, which suits UNets and patches alike
IRRATIONALS = (math.sqrt(2) - 1, (math.sqrt(5) - 1) / 2)  # their multiples spread evenly over 0..1


class Axis(NamedTuple):
    """The tiling of one side of a canvas."""

    side: int
    tile: int
    overlap: int
    wraps: bool

    @property
    def length(self) -> int:
        """A tile goes once round a short wrapped side, and then overlaps itself."""
        return min(self.tile, self.side + self.overlap * self.wraps)

    @property
    def span(self) -> int:
        """The length that strides have to cover."""
        return self.side if self.wraps else self.side - self.overlap

    def starts(self, phase: float | None) -> list[int]:
        """`phase` in 0..1 shifts the grid. Tiles at a border stay against it."""
        stride, last = self.length - self.overlap, self.side - self.length
        if self.wraps:
            count = math.ceil(self.side / stride)
            return [int((index + (phase or 0)) * self.side / count) for index in range(count)]
        if last == 0:
            return [0]
        room = 0 if phase is None else stride // 2
        strides = math.ceil((last + room) / stride)
        shift = round((phase or 0) * min(strides * stride - last, stride))
        return sorted({min(max(index * stride - shift, 0), last) for index in range(strides + 1)})

    def snug(self) -> int:
        least = math.ceil(max(self.span, 1) / len(self.starts(None))) + self.overlap
        return min(GRAIN * math.ceil(least / GRAIN), self.tile)

    def feather(self, scale: int, device: torch.device | None) -> Tensor:
        centres = (torch.arange(self.length * scale, device=device) + 0.5) / scale
        inside = torch.minimum(centres, self.length - centres)
        return ((inside / max(self.overlap, 0.5)).clamp(max=1) * math.pi / 2).sin() ** 2


@dataclass(frozen=True)
class Tiling:
    """The fast mode feathers its tiles and shifts them at each step. The paper's does neither."""

    tile: Size
    overlap: Size
    mode: str = "fast"
    wrap: str = "none"
    shifts: bool = True  # large tiles stand still, as a shifting grid can need one more row

    @classmethod
    def of(
        cls, tile: Size, overlap: int | None = None, mode: str = "fast", wrap: str = "none"
    ) -> "Tiling":
        """With one overlap for both axes, or else the mode's own."""
        check_choice("mode", mode, OVERLAPS)
        shared = (int(side * OVERLAPS[mode]) if overlap is None else overlap for side in tile)
        return cls(tile, Size(*shared), mode, wrap)

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, OVERLAPS)
        check_choice("wrap", self.wrap, WRAPS)
        if not all(
            0 <= shared < side for shared, side in zip(self.overlap, self.tile, strict=True)
        ):
            raise ValueError("overlap must be less than the tile's sides. Lower it, or raise them.")

    def axes(self, canvas: Size) -> list[Axis]:
        return list(map(Axis, canvas, self.tile, self.overlap, WRAPS[self.wrap]))

    def tile_on(self, canvas: Size) -> Size:
        return Size(*(axis.length for axis in self.axes(canvas)))

    def splits(self, canvas: Size) -> bool:
        return self.wrap != "none" or self.tile_on(canvas) != canvas

    def count_on(self, canvas: Size) -> int:
        """Of the grid that stands still. A shifting one can have a row and a column more."""
        return math.prod(len(axis.starts(None)) for axis in self.axes(canvas))

    def check_on(self, canvas: Size) -> None:
        mend = "Make the tiles larger, or their overlap less."
        check_count("The number of tiles", self.count_on(canvas), MAX_TILES, mend)

    def windows(self, canvas: Size, seed: int | None = None, step: int = 0) -> list[Window]:
        """The tiles at one step of a run. Without a seed, the grid stands still."""
        offsets = random.Random(seed)
        shifts = self.shifts and self.mode == "fast" and seed is not None
        starts = (
            axis.starts((offsets.random() + step * advance) % 1 if shifts else None)
            for axis, advance in zip(self.axes(canvas), IRRATIONALS, strict=True)
        )
        tile = self.tile_on(canvas)
        return [Window(y, x, *tile) for y, x in product(*starts)]

    def weight(self, canvas: Size, scale: int = 1, device: torch.device | None = None) -> Tensor:
        """A tile's weights, all above 0, at `scale` values to a cell."""
        feathered = torch.outer(*(axis.feather(scale, device) for axis in self.axes(canvas)))
        return feathered if self.mode == "fast" else torch.ones_like(feathered)

    def snug(self, canvas: Size) -> "Tiling":
        """The smallest tiles that cover the canvas in as few pieces."""
        return replace(self, tile=Size(*(axis.snug() for axis in self.axes(canvas))))
