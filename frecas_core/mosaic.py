"""A small stand-in for a large image: one patch for each kind of content, and its share."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from .canvas import Size, Window, crop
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
    inside = torch.ones(canvas)
    for axis, wraps in enumerate(WRAPS[wrap]):
        if not wraps:  # crops run on from the opposite edge, so one border serves both
            inside = pad(inside, (0, PATCH * axis, 0, PATCH * (1 - axis)))
    patches, weights, insides = [], torch.zeros(across**2, PATCH, PATCH), []
    for (y, x, share), weight in zip(_blocks(image, cell, across**2), weights, strict=True):
        window = Window(y, x, CORE, CORE).grown_to(Size(PATCH, PATCH))
        patches.append(crop(image, window.times(cell)))
        insides.append(crop(inside, window))
        weight[MARGIN:, MARGIN:][: min(CORE, canvas.height - y), : min(CORE, canvas.width - x)] = 1
        weight *= share / weight.sum()
    layout = "(down across) ... h w -> ... (down h) (across w)"
    values, weight, inside = (
        rearrange(parts, layout, down=across).to(image.device)
        for parts in (patches, weights, insides)
    )
    return Mosaic(values, weight, inside)


def _blocks(image: Tensor, cell: int, count: int) -> list[tuple[int, int, float]]:
    """Where each core lies, and how many cells it stands for.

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
    places = (divmod(index, looks.shape[-1]) for index in torch.cat([rest[chosen], hot]).tolist())
    shares = torch.cat([members @ areas[rest], areas[hot]]).tolist()
    return [(y * CORE, x * CORE, share) for (y, x), share in zip(places, shares, strict=True)]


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
    """The point nearest each k-means centre, and its cluster's members. Rare things get their own.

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
        centres = members @ points / members.sum(1, keepdim=True).clamp(min=1)
    alike = centres[:, : points.shape[1] // 3].sum(1).argsort()  # neighbours then clash less
    return torch.cdist(centres[alike], points).argmin(1), members[alike]
