"""One set of GroupNorm statistics for all the tiles of an image.

A tile that is normalised alone comes out in colours of its own. So a mosaic that stands for
the whole image goes through the network first, and the tiles use its statistics. Where an
estimate will not do, a layer's true ones are gathered from the tiles.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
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
        self.surveyed: Surveyed | None = None
        self.statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # in the order of running
        self.estimated: dict[nn.Module, int] = {}  # with the layer's values along a cell

    def survey(self, run: Pass, mosaic: Mosaic) -> None:
        """Estimate every layer's variances and means."""
        self.surveyed = Surveyed(mosaic)
        run(mosaic.values)
        self.surveyed = None

    def moments(self, layer: nn.Module, run: Pass, tile: Tensor) -> Tensor:
        """Run only as far as `layer`. Gives each group's mean and power, about its estimate."""
        _, centre = self.statistics[layer]
        grouped = _input_of(layer, run, tile).detach().unflatten(1, (len(centre), -1))[0]
        apart = grouped.flatten(1, -3) - centre.view(-1, 1, 1, 1)  # in float32, lest it overflow
        return torch.stack([apart.mean(1), apart.square_().mean(1)])

    def settle(self, layer: nn.Module, moments: Tensor) -> None:
        """Replace an estimate, given the `moments` of the whole image."""
        (_, centre), (mean, power) = self.statistics[layer], moments.mean((-2, -1))
        self.statistics[layer] = (power - mean.square()).clamp(min=0), centre + mean
        del self.estimated[layer]

    def enter_layer(self, layer: nn.Module, _: Any) -> None:
        self.layer = layer

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is group_norm and self.layer is not None:
            function, self.layer = partial(self.normalise, self.layer), None
        elif function is conv2d and self.surveyed:
            args = (self.surveyed.within_image(args[0]), *args[1:])
        return function(*args, **kwargs or {})

    def normalise(
        self, layer: nn.Module, x: Tensor, groups: int, weight: Tensor, bias: Tensor, eps: float
    ) -> Tensor:
        if self.surveyed:
            x, self.statistics[layer] = self.surveyed.measure(x, groups)
            self.estimated[layer] = x.shape[-1] // self.surveyed.cells.width
        variance, centre = self.statistics[layer]
        centre = centre.repeat_interleave(x.shape[1] // groups)
        if not self.surveyed and layer in self.estimated:
            # The image's variance cannot be below this tile's part in it. Without that floor,
            # something that the mosaic missed would grow from layer to layer.
            step = 1 + self.estimated[layer] // 3  # too fine to miss or overrate a spike
            apart = x.detach()[..., ::step, ::step].movedim(1, -1) - centre
            power = apart.square_().flatten(0, -2).mean(0).view(groups, -1).mean(1)
            variance = variance.maximum(self.share * power)
        variance = variance.repeat_interleave(x.shape[1] // groups)
        return batch_norm(x, centre, variance, weight.float(), bias.float(), eps=eps)


class Surveyed:
    """A mosaic on its way through the layers, which see it at several sizes."""

    def __init__(self, mosaic: Mosaic) -> None:
        self.cells = Size.of(mosaic.weight)
        self.inside = cache(partial(_at_size, mosaic.inside))
        self.counted = cache(partial(_counted, mosaic.weight))

    def within_image(self, x: Tensor) -> Tensor:
        """Past the image's edge, a convolution would meet zeros."""
        return x * self.inside(Size.of(x), x.device).to(x)

    def measure(self, x: Tensor, groups: int) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """`x` with its margins tamed, and the variance and mean of each group where it counts."""
        places, shares = self.counted(Size.of(x), x.device)
        values = x.detach().flatten(-2).movedim(-1, 0)[places]
        # Nothing else checks a spike where patches meet.
        x = x.clamp(values.amin(0)[..., None, None], values.amax(0)[..., None, None])
        values = values.reshape(len(places), groups, -1)
        mean = (values * shares).sum(0).mean(1, keepdim=True)
        variance = (values - mean).square_().mul_(shares).sum(0).mean(1)
        return x, (variance, mean[:, 0])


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


def _at_size(cells: Tensor, size: Size, device: torch.device) -> Tensor:
    return resize(cells.to(device), size, "nearest")


def _counted(weight: Tensor, size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """The places that count, in row order, and their shares of the whole."""
    shares = resize(weight, size, "nearest").flatten()
    places = shares.nonzero()[:, 0]
    return places.to(device), (shares[places] / shares.sum()).view(-1, 1, 1).to(device)
