"""A decoder's enlarging layers, at 4/9 of their cost.

Each repeats every value 2 x 2 times, and then convolves with 3 x 3 weights. Those meet only 2 x 2
different values, so weights that meet the same one can be added up beforehand.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

from comfy.ldm.modules.diffusionmodules.model import Upsample
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad
from torch.overrides import TorchFunctionMode

from ...frecas_core import Size


@contextmanager
def folded_doubling(network: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for layer in filter(_doubles, network.modules()):
            layer.forward = partial(_folded, layer)
            undo.callback(delattr, layer, "forward")
        yield


def _doubles(layer: Any) -> bool:
    """A layer that another pack has given a `forward` of its own is left alone."""
    if type(layer) is not Upsample or "forward" in vars(layer):
        return False
    return layer.with_conv and layer.scale_factor == 2 and isinstance(layer.conv, nn.Conv2d)


def _folded(layer: Upsample, x: Tensor, *_: Any) -> Tensor:
    with _Doubling():
        return layer.conv(x)


class _Doubling(TorchFunctionMode):
    """Acts on the call rather than the layer, which may first cast its weights or pad its input."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_conv_of_doubled if function is conv2d else function)(*args, **kwargs or {})


def _conv_of_doubled(x: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    summed = pad(weight.float(), [1] * 4).unfold(2, 2, 1).unfold(3, 2, 1).sum((-2, -1)).to(weight)
    for row, column in product((0, 1), repeat=2):
        part = conv2d(x, summed[..., row::2, column::2], *args, **kwargs)
        height, width = (side - 1 for side in Size.of(part))
        if row == column == 0:
            result = part.new_empty(len(x), 2 * height, 2 * width, len(weight)).movedim(-1, 1)
        result[..., row::2, column::2] = part[..., row : row + height, column : column + width]
    return result
