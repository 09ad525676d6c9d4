"""Holds tiles to the picture that they share, which none of them can see."""

from torch import Tensor

from .canvas import Size, resize

BAND = 4  # cells; only what is coarser than this is held
PULL = 0.5
SHARE = 1 / 3  # of a stage's steps: those that settle the layout. Later it would cost detail


def anchored(prediction: Tensor, clean: Tensor, progress: float) -> Tensor:
    """Draw the low band of a clean prediction toward `clean`, early in a stage."""
    if progress >= SHARE:
        return prediction
    size = Size.of(clean)
    return prediction + resize(
        PULL * resize(clean - prediction, size.times(1 / BAND), "area"), size
    )
