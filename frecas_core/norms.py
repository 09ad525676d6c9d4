"""One set of GroupNorm statistics for all the tiles of an image.

A tile that is normalised alone comes out in colours of its own. So a mosaic of small patches
from all over the image goes through the network first, and the tiles use its statistics.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, group_norm
from torch.overrides import TorchFunctionMode

from .canvas import Size


def mosaic(image: Tensor, cells: Size, patch: int) -> Tensor:
    """About `cells` of `image`, in evenly spread patches."""
    generator = torch.Generator().manual_seed(0)
    for axis, wanted in zip((-2, -1), cells, strict=True):
        side, count = image.shape[axis], max(1, wanted // patch)
        if side > count * patch:
            # Jitter keeps a regular pattern from being met at one phase only.
            jitter = torch.rand(count, generator=generator) * (side / count - patch)
            starts = (torch.arange(count) * side / count + jitter).round().long()
            chosen = starts[:, None] + torch.arange(patch)
            image = image.index_select(axis, chosen.flatten().to(image.device))
    return image


@contextmanager
def shared_norms(network: nn.Module, share: float) -> Iterator[None]:
    """Within this, each GroupNorm keeps the statistics of the first image that it sees.

    `share` is the part of the whole image that each later one covers.
    """
    with ExitStack() as undo:
        mode = undo.enter_context(_KeepStatistics(share))
        for module in network.modules():
            if isinstance(module, nn.GroupNorm) and module.affine:
                undo.enter_context(module.register_forward_pre_hook(mode.enter_layer))
        yield


class _KeepStatistics(TorchFunctionMode):
    """Acts on the call rather than the layer, which may first cast or patch its weights."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.floor = share / 4  # a tighter one would act on sound tiles, and part their colours
        self.layer: nn.Module | None = None
        self.statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def enter_layer(self, layer: nn.Module, _: Any) -> None:
        self.layer = layer

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is group_norm and self.layer is not None:
            function, self.layer = partial(self.normalise, self.layer), None
        return function(*args, **kwargs or {})

    def normalise(
        self, layer: nn.Module, x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float
    ) -> Tensor:
        deviation, mean = torch.std_mean(x.detach().reshape(groups, -1), 1, correction=0)
        deviation, mean = deviation.float(), mean.float()
        variance, centre = self.statistics.setdefault(layer, (deviation**2, mean))
        # The image's variance cannot be below this tile's part in it. Without that floor, something
        # that the mosaic missed would grow from layer to layer.
        variance = variance.maximum(self.floor * (deviation**2 + (mean - centre) ** 2))
        centre, variance = (s.repeat_interleave(x.shape[1] // groups) for s in (centre, variance))
        return batch_norm(x, centre, variance, weight.float(), bias.float(), eps=eps)
