"""The VAE as the core sees it, and VAE work in one pass over tiles."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .canvas import Size, crop, fuse
from .norms import mosaic, shared_norms
from .tiling import Tiling

TILE, OVERLAP = 136, 8  # cells; so four times 1024 px needs no extra row
ONE_PIECE = 256**2  # cells; up to here tiles save little time, and one piece is exact
PATCH = 2  # cells along a patch of the mosaic


class Codec(NamedTuple):
    """A VAE. Images are (batch, 3, height, width) in 0..1, with `cell` pixels to a latent cell."""

    encode: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]
    cell: int


def each_image(run: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`run` on one image at a time. A lone one, which may be huge, is not copied."""
    return run(batch) if len(batch) == 1 else torch.cat([run(one) for one in batch.split(1)])


def tiled_codec(
    codec: Codec, network: nn.Module, wrap: str = "none", tile: int | None = None
) -> Codec:
    """A codec whose time is linear in area, and whose calls are no larger than a tile.

    `network` holds the layers that `codec` runs. Without a `tile`, only large images are split.
    """

    def tiling_of(canvas: Size) -> Tiling:
        side = tile or (TILE if canvas.area > ONE_PIECE else max(canvas) + OVERLAP)
        return Tiling.of(Size(side, side), min(OVERLAP, side // 4), wrap=wrap)

    def whole(canvas: Size) -> bool:
        return not tiling_of(canvas).splits(canvas)

    def in_tiles(run: Callable[[Tensor], Tensor], given: Tensor, before: int, after: int) -> Tensor:
        """`before` and `after` are the values to a cell on the way in and on the way out."""
        canvas = Size.of(given).times(1 / before)
        snug = tiling_of(canvas).snug(canvas)
        weight = snug.weight(canvas, after)
        pieces = (
            (window.times(after), run(crop(given, window.times(before))), weight)
            for window in snug.windows(canvas)
        )
        return fuse(canvas.times(after), pieces)

    def encode(images: Tensor) -> Tensor:
        # Encoder tiles keep their own statistics: the edges within a mosaic of pixels would pass
        # for detail, and cost a smooth image a tenth of its contrast.
        if whole(Size.of(images).times(1 / codec.cell)):
            return codec.encode(images)
        return in_tiles(codec.encode, images, codec.cell, 1)

    def decode_one(latent: Tensor) -> Tensor:
        tiling = tiling_of(Size.of(latent))
        count = len(tiling.windows(Size.of(latent)))
        with shared_norms(network, 1 / count):
            if count > 1:
                codec.decode(mosaic(latent, tiling.tile.times(1 / 2), PATCH))
            return in_tiles(codec.decode, latent, 1, codec.cell)

    def decode(latents: Tensor) -> Tensor:
        return codec.decode(latents) if whole(Size.of(latents)) else each_image(decode_one, latents)

    return Codec(encode, decode, codec.cell)
