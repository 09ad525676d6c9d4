"""Noise levels. Sigma is noise over signal: a noisy latent is clean + sigma * noise."""

import math
from collections.abc import Sequence
from typing import Literal

import torch

Spacing = Literal["karras", "timesteps"]
RHO = 3  # Karras's exponent; in a stage of a few steps it converges better than his 7

_BETAS = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
TIMESTEP_SIGMAS: list[float] = (1 / (1 - _BETAS).cumprod(0) - 1).sqrt().tolist()
"""The level at each of the 1,000 timesteps that SD1.x, SD2.x and SDXL share."""


def entry_sigma(exit_sigma: float, scale: float, gamma: float) -> float:
    """The SNR match: the level F that suits a latent left at L and enlarged `scale` times."""
    return exit_sigma * scale ** (gamma / 2)


def cut(sigmas: Sequence[float], exit_sigma: float) -> tuple[float, ...]:
    """End a schedule with a clean prediction at the level of its own that is nearest the exit."""
    return (*sigmas[: _nearest([s for s in sigmas if s > 0], exit_sigma) + 1], 0.0)


def late_sigmas(
    entry: float, steps: int, spacing: Spacing = "karras", exit_sigma: float | None = None
) -> tuple[float, ...]:
    """`steps` levels from `entry` down, then 0. The last is `exit_sigma` if a stage follows."""
    if spacing == "timesteps":
        first = _nearest(TIMESTEP_SIGMAS, entry)
        last = _nearest(TIMESTEP_SIGMAS, exit_sigma) if exit_sigma else first / steps
        levels = [TIMESTEP_SIGMAS[round(t)] for t in _evenly(first, last, steps)]
    else:
        # A last leap from well above 0 loses less than a wide gap between the levels before it.
        lowest = exit_sigma or max(0.75 * min(entry, 1) / steps, min(TIMESTEP_SIGMAS[0], entry / 2))
        levels = [root**RHO for root in _evenly(entry ** (1 / RHO), lowest ** (1 / RHO), steps)]
    between = {level for level in levels[1:-1] if (exit_sigma or 0) < level < entry}
    last_level = {min(exit_sigma or levels[-1], entry)} if steps > 1 else set()
    return (*sorted({entry, *between, *last_level}, reverse=True), 0.0)


def _nearest(sigmas: Sequence[float], sigma: float) -> int:
    return min(range(len(sigmas)), key=lambda i: abs(math.log(sigmas[i] / sigma)))


def _evenly(first: float, last: float, count: int) -> list[float]:
    return torch.linspace(first, last, count, dtype=torch.float64).tolist()
