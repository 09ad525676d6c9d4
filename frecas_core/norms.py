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


def mosaic(image: Tensor, cells: Size, patch: int, scale: int) -> Tensor:
    """About `cells` of `image`, in evenly spread patches. It has `scale` values to a cell."""
    generator = torch.Generator().manual_seed(0)
    for axis, wanted in zip((-2, -1), cells, strict=True):
        side, count = image.shape[axis] // scale, max(1, wanted // patch)
        if side > count * patch:
            # Jitter keeps a regular pattern from being met at one phase only.
            jitter = torch.rand(count, generator=generator) * (side / count - patch)
            starts = (torch.arange(count) * side / count + jitter).round().long() * scale
            chosen = starts[:, None] + torch.arange(patch * scale)
            image = image.index_select(axis, chosen.flatten().to(image.device))
    return image


@contextmanager
def shared_norms(network: nn.Module) -> Iterator[None]:
    """Within this, each GroupNorm keeps the statistics of the first image that it sees."""
    with ExitStack() as undo:
        mode = undo.enter_context(_KeepStatistics())
        for module in network.modules():
            if isinstance(module, nn.GroupNorm) and module.affine:
                undo.enter_context(module.register_forward_pre_hook(mode.enter_layer))
        yield


class _KeepStatistics(TorchFunctionMode):
    """Acts on the call rather than the layer, which may first cast or patch its weights."""

    def __init__(self) -> None:
        super().__init__()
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
        if layer not in self.statistics:
            variance, mean = (
                statistic.repeat_interleave(x.shape[1] // groups)
                for statistic in torch.var_mean(x.float().reshape(groups, -1), 1, correction=0)
            )
            self.statistics[layer] = mean, variance
        return batch_norm(x, *self.statistics[layer], weight.float(), bias.float(), eps=eps)
