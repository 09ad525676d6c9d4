"""Holds tiles to the picture that they share, which none of them can see."""

from torch import Tensor

from .canvas import Size, resize

HALVINGS = 2  # so only what is coarser than 4 cells is held
PULL = 0.5
SHARE = 1 / 3  # of a stage's steps: those that settle the layout. Later it would cost detail


def anchored(prediction: Tensor, clean: Tensor, progress: float) -> Tensor:
    """Draw the low band of a clean prediction toward `clean`, early in a stage."""
    if progress >= SHARE:
        return prediction
    low = clean - prediction
    for _ in range(HALVINGS):  # not one resize by area, which a Mac's GPU lacks at odd sizes
        low = resize(low, Size.of(low).times(1 / 2))
    return prediction + resize(PULL * low, Size.of(clean))
