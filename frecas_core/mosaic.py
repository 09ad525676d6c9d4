"""A small stand-in for a large image: one patch for each kind of content, and its share."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from .canvas import Size, Window, crop

CORE, MARGIN = 4, 2  # cells; a margin keeps a patch's neighbours away from the core, which counts
PATCH = CORE + 2 * MARGIN


class Mosaic(NamedTuple):
    values: Tensor
    weight: Tensor  # of each cell: how much of the image is like it


def mosaic_of(image: Tensor, cell: int, across: int) -> Mosaic:
    """`across` patches each way from one image, which has `cell` values to a cell."""
    canvas = Size.of(image).times(1 / cell)
    looks = _looks(image, cell)
    chosen, counts = _representatives(looks.flatten(1).T, across**2)

    patches, weights = [], torch.zeros(across**2, PATCH, PATCH)
    for index, count, weight in zip(chosen.tolist(), counts.tolist(), weights, strict=True):
        core = [place * CORE for place in divmod(index, looks.shape[-1])]
        y, x = (max(min(a - MARGIN, side - PATCH), 0) for a, side in zip(core, canvas, strict=True))
        patches.append(crop(image, Window(y, x, PATCH, PATCH).times(cell)))
        weight[core[0] - y :, core[1] - x :][:CORE, :CORE] = count
    layout = "(down across) ... h w -> ... (down h) (across w)"
    values, weight = (rearrange(parts, layout, down=across) for parts in (patches, weights))
    # A network's zero padding sets the border apart, and in a flat image nothing else varies.
    rim = pad(torch.zeros([side - 2 * MARGIN for side in weight.shape]), [MARGIN] * 4, value=1)
    inner = Size(*(max(side - 2 * MARGIN, 0) for side in canvas)).area / canvas.area
    return Mosaic(values, (rim / rim.sum()).lerp(weight / weight.sum(), inner).to(image.device))


def _looks(image: Tensor, cell: int) -> Tensor:
    """The mean, contrast and roughness of each channel in each core, as z-scores."""
    planes, step = image.flatten(0, -3), max(1, cell // 2)
    sampled = planes[:, ::step, ::step].float()
    beside = planes[:, 1::step, 1::step].float()
    rough = pad(beside, (0, 1, 0, 1), "replicate")[:, : sampled.shape[1], : sampled.shape[2]]
    moments = torch.cat([sampled, sampled**2, (rough - sampled) ** 2])
    mean, power, roughness = avg_pool2d(moments, CORE * cell // step, ceil_mode=True).chunk(3)
    looks = torch.cat([mean, (power - mean**2).clamp(min=0).sqrt(), roughness.sqrt()])
    spread, centre = torch.std_mean(looks, (1, 2), correction=0, keepdim=True)
    return ((looks - centre) / spread.clamp(min=1e-3)).nan_to_num()


def _representatives(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The point nearest each k-means centre, and its cluster's size. Rare things get their own.

    No step waits for a GPU, or adds up in an order that could change from run to run.
    """
    generator = torch.Generator().manual_seed(0)
    jitter = torch.rand(points.shape, generator=generator).to(points)
    points = points + jitter / 30  # parts a flat image
    luck = -1 / jitter[:, 0].log()  # the greatest `luck * apart` is a draw by distance
    centres, apart = points.new_empty(count, points.shape[1]), torch.full_like(luck, 1e9)
    for centre in centres.split(1):
        centre.copy_(points[(luck * apart).argmax(0, keepdim=True)])
        apart = apart.minimum((points - centre).square().sum(1))
    labels = torch.arange(count, device=points.device)[:, None]
    for _ in range(5):
        members = (torch.cdist(points, centres).argmin(1) == labels).float()
        sizes = members.sum(1)
        centres = members @ points / sizes.clamp(min=1)[:, None]
    alike = centres[:, : points.shape[1] // 3].sum(1).argsort()  # neighbours then clash less
    return torch.cdist(centres[alike], points).argmin(1), sizes[alike]
