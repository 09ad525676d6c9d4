"""A small stand-in for a large image: one patch for each kind of content, and its share."""

from functools import partial
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from .canvas import Size
from .tiling import WRAPS

CORE, MARGIN = 4, 2  # cells; a margin keeps a patch's neighbours away from the core, which counts
PATCH = CORE + 2 * MARGIN
AT_EDGE = 3  # how unlike the rest a block at the image's edge is, as a z-score


class Mosaic(NamedTuple):
    values: Tensor
    weight: Tensor  # of each cell: how much of the image is like it
    inside: Tensor  # 0 for each cell that lies past the image's edge


def mosaic_of(image: Tensor, cell: int, across: int, wrap: str = "none") -> Mosaic:
    """`across` patches each way from one image, which has `cell` values to a cell."""
    canvas = Size.of(image).times(1 / cell)
    corners, shares = _blocks(image, cell, across**2)
    down, along = map(partial(_strip, cell), corners, canvas, WRAPS[wrap])
    counted = down.counted[:, :, None] & along.counted[:, None]
    laid_out = partial(rearrange, pattern="... (y x) h w -> ... (y h) (x w)", y=across)
    return Mosaic(
        laid_out(image[..., down.values[:, :, None], along.values[:, None]]),
        laid_out(counted * (shares / counted.sum((1, 2)))[:, None, None]),
        laid_out(down.inside[:, :, None] & along.inside[:, None]).float(),
    )


class _Strip(NamedTuple):
    """Along one axis, with a row for each patch."""

    values: Tensor  # where they lie in the image
    counted: Tensor  # of each cell, as is the next
    inside: Tensor


def _strip(cell: int, corners: Tensor, side: int, wraps: bool) -> _Strip:
    offsets = torch.arange(-MARGIN * cell, (CORE + MARGIN) * cell, device=corners.device)
    values = corners[:, None] * cell + offsets
    inside = ((values >= 0) & (values < side * cell))[:, ::cell]
    in_core = ((offsets >= 0) & (offsets < CORE * cell))[::cell]
    return _Strip(values % (side * cell), inside & in_core, inside | wraps)


def _blocks(image: Tensor, cell: int, count: int) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """The first row and column of each core, and how many cells it stands for.

    A third are the blocks with the largest values, each for itself. In SD1.x's latents, those
    few spots hold most of the variance of the decoder's last layers.
    """
    looks = _looks(image, cell)
    edge = pad(torch.zeros_like(looks[:1, 2:, 2:]), [1] * 4, value=AT_EDGE)
    points = torch.cat([looks, edge[:, : looks.shape[1], : looks.shape[2]]]).flatten(1).T
    energy = image.flatten(0, -3)[:, ::cell, ::cell].float().square().sum(0, keepdim=True)
    heat = max_pool2d(avg_pool2d(pad(energy, [1] * 4), 3, 1), CORE, ceil_mode=True).flatten()
    order = heat.argsort(descending=True, stable=True)
    hot, rest = order.tensor_split([min(count, len(order)) // 3])
    chosen, members = _representatives(points[rest], count - len(hot))
    areas = avg_pool2d(torch.ones_like(energy), CORE, ceil_mode=True, divisor_override=1).flatten()
    blocks, in_a_row = torch.cat([rest[chosen], hot]), looks.shape[-1]
    corners = blocks // in_a_row * CORE, blocks % in_a_row * CORE
    return corners, torch.cat([members @ areas[rest], areas[hot]])


def _looks(image: Tensor, cell: int) -> Tensor:
    """The mean, contrast and roughness of each channel in each core, as z-scores."""
    planes, step = image.flatten(0, -3), max(1, cell // 2)
    sampled = planes[:, ::step, ::step].float()
    y, x = (min(1, side - 1) for side in Size.of(planes))
    beside = planes[:, y::step, x::step].float()
    rough = pad(beside, (0, 1, 0, 1), "replicate")[:, : sampled.shape[1], : sampled.shape[2]]
    moments = torch.cat([sampled, sampled**2, (rough - sampled) ** 2])
    mean, power, roughness = avg_pool2d(moments, CORE * cell // step, ceil_mode=True).chunk(3)
    looks = torch.cat([mean, (power - mean**2).clamp(min=0).sqrt(), roughness.sqrt()])
    spread, centre = torch.std_mean(looks, (1, 2), correction=0, keepdim=True)
    return ((looks - centre) / spread.clamp(min=1e-3)).nan_to_num()


def _representatives(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The point nearest each k-means centre, and its cluster's members. Rare things get their own.

    No step waits for a GPU, or adds up in an order that could change from run to run.
    """
    generator = torch.Generator(points.device).manual_seed(0)
    jitter = torch.rand(points.shape, generator=generator, device=points.device)
    points = points + jitter / 30  # parts a flat image
    luck = -1 / jitter[:, 0].log()  # the greatest `luck * apart` is a draw by distance
    centres, apart = points.new_empty(count, points.shape[1]), torch.full_like(luck, 1e9)
    for centre in centres.split(1):
        centre.copy_(points[(luck * apart).argmax(0, keepdim=True)])
        apart = apart.minimum((points - centre).square().sum(1))
    labels = torch.arange(count, device=points.device)[:, None]
    for _ in range(5):
        members = (torch.cdist(points, centres).argmin(1) == labels).float()
        centres = members @ points / members.sum(1, keepdim=True).clamp(min=1)
    alike = centres[:, : points.shape[1] // 3].sum(1).argsort()  # neighbours then clash less
    return torch.cdist(centres[alike], points).argmin(1), members[alike]
