"""How regions and a background share a canvas."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .canvas import Size, resize


def fit_mask(mask: Tensor, size: Size) -> Tensor:
    """At `size`, with each cell counting all the pixels it covers, so that thin strokes stay."""
    return resize(mask.float(), size, "area" if size.area < Size.of(mask).area else "bilinear")


def core_of(mask: Tensor) -> Tensor:
    """Where a soft mask counts as inside while bootstrapping, which needs a hard edge."""
    return mask > mask.amax((-2, -1), keepdim=True) / 2


def background_weight(like: Tensor, region_weights: Sequence[Tensor]) -> Tensor:
    """The background takes what the regions leave of a weight of 1."""
    return (torch.ones_like(like) - sum(region_weights)).clamp(min=0)
