"""One set of GroupNorm statistics for all the tiles of an image.

A tile that is normalised alone comes out in colours of its own. So a mosaic that stands for
the whole image goes through the network first, and the tiles use its statistics. Where an
estimate will not do, a layer's true ones are gathered from the tiles.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d, group_norm
from torch.overrides import TorchFunctionMode

from .canvas import Size, resize
from .mosaic import Mosaic

type Pass = Callable[[Tensor], Tensor]


@contextmanager
def shared_norms(norms: Iterable[nn.GroupNorm], share: float) -> Iterator["SharedNorms"]:
    """Within this, first `survey` a mosaic. `share` is the part of the image that a tile covers."""
    with ExitStack() as undo:
        shared = undo.enter_context(SharedNorms(share))
        for norm in norms:
            undo.enter_context(norm.register_forward_pre_hook(shared.enter_layer))
        yield shared


class SharedNorms(TorchFunctionMode):
    """Acts on the call rather than the layer, which may first cast or patch its weights."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        self.layer: nn.Module | None = None
        self.mosaic: Mosaic | None = None
        self.statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # in the order of running
        self.estimated: dict[nn.Module, int] = {}  # with the layer's values along a cell

    def survey(self, run: Pass, mosaic: Mosaic) -> None:
        """Estimate every layer's variances and means."""
        self.mosaic = mosaic
        run(mosaic.values)
        self.mosaic = None

    def moments(self, layer: nn.Module, run: Pass, tile: Tensor) -> Tensor:
        """Run only as far as `layer`. Gives each group's mean, and power about its estimate."""
        _, centre = self.statistics[layer]
        grouped = _grouped(_input_of(layer, run, tile), len(centre))
        return torch.stack([_mean(grouped), _power(grouped, centre)])

    def settle(self, layer: nn.Module, moments: Tensor) -> None:
        """Replace an estimate, given the `moments` of the whole image."""
        (_, centre), (mean, power) = self.statistics[layer], moments.mean((-2, -1))
        self.statistics[layer] = (power - (mean - centre).square()).clamp(min=0), mean
        del self.estimated[layer]

    def enter_layer(self, layer: nn.Module, _: Any) -> None:
        self.layer = layer

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is group_norm and self.layer is not None:
            function, self.layer = partial(self.normalise, self.layer), None
        elif function is conv2d and self.mosaic:  # past the image's edge, it would meet zeros
            args = (args[0] * _over(args[0], self.mosaic.inside).to(args[0]), *args[1:])
        return function(*args, **kwargs or {})

    def normalise(
        self, layer: nn.Module, x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float
    ) -> Tensor:
        if self.mosaic:
            counts = _over(x, self.mosaic.weight)
            x = _tamed(x, counts == 0)
            self.statistics[layer] = _weighted_statistics(_grouped(x, groups), counts)
            self.estimated[layer] = x.shape[-1] // self.mosaic.weight.shape[-1]
        variance, centre = self.statistics[layer]
        if not self.mosaic and layer in self.estimated:
            # The image's variance cannot be below this tile's part in it. Without that floor,
            # something that the mosaic missed would grow from layer to layer.
            step = 1 + self.estimated[layer] // 3  # too fine to miss or overrate a spike
            power = _power(_grouped(x[..., ::step, ::step], groups), centre).mean((1, 2))
            variance = variance.maximum(self.share * power)
        centre, variance = (s.repeat_interleave(x.shape[1] // groups) for s in (centre, variance))
        return batch_norm(x, centre, variance, weight.float(), bias.float(), eps=eps)


class _Reached(Exception):
    """Ends a pass at the layer whose input it carries."""


def _input_of(layer: nn.Module, run: Pass, tile: Tensor) -> Tensor:
    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(inputs[0])

    try:
        with layer.register_forward_pre_hook(stop):
            run(tile)
    except _Reached as reached:
        # If it was raised again on the way, its traceback is in a cycle, and holds activations.
        return reached.with_traceback(None).args[0]
    raise RuntimeError("The VAE ran other layers on a tile than on the mosaic.")


def _over(x: Tensor, cells: Tensor) -> Tensor:
    return resize(cells.to(x.device), Size.of(x), "nearest")


def _tamed(x: Tensor, margins: Tensor) -> Tensor:
    """Hold margins to the range of what counts. Nothing else checks a spike where patches meet."""
    least = x.masked_fill(margins, math.inf).amin((-2, -1), keepdim=True)
    most = x.masked_fill(margins, -math.inf).amax((-2, -1), keepdim=True)
    return x.clamp(least, most)


def _grouped(x: Tensor, groups: int) -> Tensor:
    """One image as (groups, channels, height, width)."""
    return x.detach()[0].unflatten(0, (groups, -1)).flatten(1, -3)


def _weighted_statistics(grouped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    weight = weight / weight.sum()
    mean = (_mean(grouped) * weight).sum((1, 2))
    return (_power(grouped, mean) * weight).sum((1, 2)), mean


def _mean(grouped: Tensor) -> Tensor:
    return grouped.mean(1, dtype=torch.float32)


def _power(grouped: Tensor, centre: Tensor) -> Tensor:
    """The mean square about each group's centre, at each place. In float32, lest it overflow."""
    return (grouped - centre.view(-1, 1, 1, 1)).square_().mean(1)
