"""One set of GroupNorm statistics for all the tiles of an image.

A tile that is normalised alone comes out in colours of its own. So a mosaic that stands for
the whole image goes through the network first, and the tiles use its statistics.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, group_norm
from torch.overrides import TorchFunctionMode

from .canvas import Size, resize


@contextmanager
def shared_norms(norms: Iterable[nn.GroupNorm], weight: Tensor, share: float) -> Iterator[None]:
    """Within this, each GroupNorm keeps the statistics of the first image that it sees.

    `weight` is how much each part of that one counts, and `share` is the part of the whole image
    that each later one covers.
    """
    with ExitStack() as undo:
        mode = undo.enter_context(_KeepStatistics(weight, share))
        for norm in norms:
            undo.enter_context(norm.register_forward_pre_hook(mode.enter_layer))
        yield


class _KeepStatistics(TorchFunctionMode):
    """Acts on the call rather than the layer, which may first cast or patch its weights."""

    def __init__(self, weight: Tensor, share: float) -> None:
        super().__init__()
        self.weight, self.share = weight, share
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
        grouped = x.detach()[0].unflatten(0, (groups, -1))
        if layer not in self.statistics:
            variance, centre = self.statistics[layer] = _weighted_statistics(grouped, self.weight)
        else:
            variance, centre = self.statistics[layer]
            # The image's variance cannot be below this tile's part in it. Without that floor,
            # something that the mosaic missed would grow from layer to layer.
            power = _power(grouped[..., ::2, ::2], centre).mean((1, 2))
            variance = variance.maximum(self.share * power)
        centre, variance = (s.repeat_interleave(x.shape[1] // groups) for s in (centre, variance))
        return batch_norm(x, centre, variance, weight.float(), bias.float(), eps=eps)


def _weighted_statistics(grouped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The variance and mean of each group in (groups, channels, ..., height, width)."""
    weight = resize(weight.to(grouped.device), Size.of(grouped), "nearest")
    weight = weight / weight.sum()
    mean = (grouped.flatten(1, -3).mean(1, dtype=torch.float32) * weight).sum((1, 2))
    return (_power(grouped, mean) * weight).sum((1, 2)), mean


def _power(grouped: Tensor, centre: Tensor) -> Tensor:
    """The mean square about each group's centre, at each place. In float32, lest it overflow."""
    return (grouped.flatten(1, -3) - centre.view(-1, 1, 1, 1)).square_().mean(1)
