"""The VAE as the core sees it, and VAE work in one pass over tiles."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .canvas import Piece, Size, Window, crop, fuse, resize
from .mosaic import PATCH, mosaic_of
from .norms import Pass, shared_norms
from .tiling import Tiling

TILE_PIXELS, OVERLAP = 1088, 8  # with that many cells shared, four times 1024 px is four tiles
MOSAIC = 7  # patches each way, where a tile has room for them
SPIKY_NORMS = 12  # in SD1.x's encoder, a few spots of the image rule the first so many


class Codec(NamedTuple):
    """A VAE. Images are (batch, 3, height, width) in 0..1, with `cell` pixels to a latent cell."""

    encode: Pass
    decode: Pass
    cell: int


def each_image(run: Pass, batch: Tensor) -> Tensor:
    """`run` on one image at a time. A lone one, which may be huge, is not copied."""
    return run(batch) if len(batch) == 1 else torch.cat([run(one) for one in batch.split(1)])


def tiled_codec(
    codec: Codec,
    network: nn.Module,
    wrap: str = "none",
    tile: int | None = None,
    exact: int = SPIKY_NORMS,
) -> Codec:
    """A codec whose time is linear in area, and whose calls have no more area than a tile.

    `network` holds the layers that `codec` runs. `tile` is a side in cells, by default 1088 px.
    The encoder's first `exact` norms, and then its last, each get a pass for their true statistics.
    """
    side = tile or TILE_PIXELS // codec.cell
    across = max(1, min(MOSAIC, side // PATCH))
    norms = [one for one in network.modules() if isinstance(one, nn.GroupNorm) and one.affine]

    def through(run: Pass, before: int, after: int, exact: int, batch: Tensor) -> Tensor:
        """`before` and `after` are the values to a cell on the way in and on the way out."""
        canvas = Size.of(batch).times(1 / before)
        tiling = _tiling(canvas, side, wrap)
        if not tiling.splits(canvas):
            return run(batch)
        windows, feather = tiling.windows(canvas), tiling.weight(canvas, after, batch.device)

        def in_tiles(work: Pass, weight: Tensor, one: Tensor) -> Tensor:
            def piece(window: Window) -> Piece:
                values = work(crop(one, window.times(before)))
                return window.times(after), resize(values, Size.of(weight), "area"), weight

            return fuse(canvas.times(after), map(piece, windows))

        def normalised_together(one: Tensor) -> Tensor:
            mosaic = mosaic_of(one, before, across, wrap)
            with shared_norms(norms, 1 / len(windows)) as shared:
                shared.survey(run, mosaic)
                layers = list(shared.statistics) if exact else []
                for layer in layers[:exact] + layers[exact:][-1:]:
                    # A tile's cut edges can spike too, and the steeper weight leaves them out.
                    moments = in_tiles(partial(shared.moments, layer, run), feather**4, one)
                    shared.settle(layer, moments)
                return in_tiles(run, feather, one)

        alone = len(windows) == 1 or not norms
        return each_image(partial(in_tiles, run, feather) if alone else normalised_together, batch)

    return Codec(
        partial(through, _channels_last(codec.encode), codec.cell, 1, exact),
        partial(through, _channels_last(codec.decode), 1, codec.cell, 0),
        codec.cell,
    )


def _channels_last(run: Pass) -> Pass:
    """`run` in the layout in which convolutions are fastest. A network's layers pass it on."""
    return lambda values: run(values.movedim(1, -1).contiguous().movedim(-1, 1))


def _tiling(canvas: Size, side: int, wrap: str) -> Tiling:
    """A canvas of no more than a tile's area is one tile, whatever its shape."""
    longest = side if canvas.area > side**2 else max(canvas) + OVERLAP
    return Tiling.of(Size(longest, longest), min(OVERLAP, longest // 4), wrap=wrap).snug(canvas)
