"""Holds tiles to the picture that they share, which none of them can see."""

from collections.abc import Callable

from torch import Tensor

from .canvas import Size, resize

BAND = 4  # cells; only what is coarser than this is held, so new detail is free
PULL = 0.5


def anchored_to(clean: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that draws the low band of a clean prediction toward that of `clean`."""
    size = Size.of(clean)
    coarse = size.times(1 / BAND)
    held = resize(clean, coarse, "area")
    return lambda x0: x0 + resize(PULL * (held - resize(x0, coarse, "area")), size)
