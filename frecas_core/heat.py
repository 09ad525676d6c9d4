"""An attention map as a picture."""

import torch
from torch import Tensor

from .canvas import Size, resize

RAMP = ((0.05, 0.03, 0.2), (0.45, 0.1, 0.5), (0.9, 0.3, 0.2), (1, 0.95, 0.5))  # cold to hot
IMAGE_SHARE = 0.25


def heat_map(images: Tensor, values: Tensor) -> Tensor:
    """(batch, h, w) values over grey (batch, 3, height, width) images, each on its own scale."""
    values = values.float() - values.amin((1, 2), keepdim=True)
    values = values / values.amax((1, 2), keepdim=True).clamp(min=1e-6)
    ramp = torch.tensor(RAMP)
    stops = torch.arange(len(ramp))
    shares = (1 - (values[..., None] * stops[-1] - stops).abs()).clamp(min=0)
    colours = resize((shares @ ramp).movedim(-1, 1), Size.of(images)).to(images)
    return colours.lerp(images.mean(1, keepdim=True), IMAGE_SHARE)
