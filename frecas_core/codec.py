"""The VAE as the core sees it, and VAE work in one pass over tiles."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .canvas import Size, crop, fuse
from .norms import mosaic, shared_norms
from .tiling import Tiling

TILE, OVERLAP = 136, 8  # cells; so twice or four times 1024 px needs no extra row
PATCH = 4  # cells along a patch of the mosaic


class Codec(NamedTuple):
    """A VAE. Images are (batch, 3, height, width) in 0..1, with `cell` pixels to a latent cell."""

    encode: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]
    cell: int


def each_image(run: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`run` on one image at a time. A lone one, which may be huge, is not copied."""
    return run(batch) if len(batch) == 1 else torch.cat([run(one) for one in batch.split(1)])


def tiled_codec(codec: Codec, network: nn.Module, wrap: str = "none", tile: int = TILE) -> Codec:
    """A codec whose time is linear in area, and whose calls are no larger than a tile.

    `network` holds the layers that `codec` runs.
    """
    tiling = Tiling.of(Size(tile, tile), min(OVERLAP, tile // 4), wrap=wrap)

    def in_tiles(run: Callable[[Tensor], Tensor], given: Tensor, before: int, after: int) -> Tensor:
        """`before` and `after` are the values to a cell on the way in and on the way out."""
        canvas = Size.of(given).times(1 / before)
        if wrap == "none" and canvas.area <= tiling.tile.area:
            return run(given)
        snug = tiling.snug(canvas)
        windows, weight = snug.windows(canvas), snug.weight(canvas, after)

        def one_image(image: Tensor) -> Tensor:
            with shared_norms(network):
                if len(windows) > 1:
                    run(mosaic(image, tiling.tile.times(1 / 2), PATCH, before))
                pieces = (
                    (w.times(after), run(crop(image, w.times(before))), weight) for w in windows
                )
                return fuse(canvas.times(after), pieces)

        return each_image(one_image, given)

    return Codec(
        encode=lambda images: in_tiles(codec.encode, images, codec.cell, 1),
        decode=lambda latents: in_tiles(codec.decode, latents, 1, codec.cell),
        cell=codec.cell,
    )
