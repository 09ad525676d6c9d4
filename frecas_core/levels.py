"""Noise levels.

A noisy latent is clean + sigma * noise, or for a flow model (1 - sigma) * clean + sigma * noise.
The arithmetic is done on noise over signal, which means the same for both.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

import torch

type Spacing = Literal["karras", "timesteps"]
RHO = 3  # Karras's exponent; in a stage of a few steps it converges better than his 7
PURE_NOISE = 0.999  # a flow schedule that starts here or above draws a whole image
SOUND_SHIFTS = (0.25, 16)  # at native size; the models' own run from 1 to 10

_BETAS = torch.linspace(0.00085**0.5, 0.012**0.5, 1000, dtype=torch.float64) ** 2
TIMESTEP_SIGMAS: list[float] = (1 / (1 - _BETAS).cumprod(0) - 1).sqrt().tolist()
"""The level at each of the 1,000 timesteps that SD1.x, SD2.x and SDXL share."""


def noise_ratio(sigma: float, flow: bool) -> float:
    """Noise over signal."""
    if not flow:
        return sigma
    return sigma / (1 - sigma) if sigma < 1 else math.inf


def sigma_at(ratio: float, flow: bool) -> float:
    return 1 - 1 / (1 + ratio) if flow else ratio


def entry_sigma(exit_sigma: float, scale: float, gamma: float, flow: bool = False) -> float:
    """The SNR match: the level F that suits a latent left at L and enlarged `scale` times."""
    return sigma_at(noise_ratio(exit_sigma, flow) * scale ** (gamma / 2), flow)


def shifted(sigma: float, shift: float) -> float:
    """A flow level under a schedule shift, which multiplies noise over signal."""
    return shift * sigma / (1 + (shift - 1) * sigma)


def at_native_shift(sigmas: Sequence[float], shift: float) -> tuple[float, ...]:
    """A whole flow schedule as it is, or evenly spaced under `shift` if it cannot suit native size.

    A shift that was worked out for the target leaves hardly a step below pure noise, and a Karras
    schedule hardly one above the exit. The middle level of a schedule gives its shift away.
    """
    middle = noise_ratio(statistics.median(sigmas), flow=True)
    whole = sigmas[0] >= PURE_NOISE and sigmas[-1] == 0
    if not whole or SOUND_SHIFTS[0] <= middle <= SOUND_SHIFTS[1]:
        return tuple(sigmas)
    return tuple(shifted(time, shift) for time in _evenly(1, 0, len(sigmas)))


def cut(sigmas: Sequence[float], exit_sigma: float, flow: bool = False) -> tuple[float, ...]:
    """End a schedule with a clean prediction at the level of its own that is nearest the exit."""
    ratios = [noise_ratio(sigma, flow) for sigma in sigmas if sigma > 0]
    return (*sigmas[: _nearest(ratios, noise_ratio(exit_sigma, flow)) + 1], 0.0)


def late_sigmas(
    entry: float,
    steps: int,
    spacing: Spacing = "karras",
    exit_sigma: float | None = None,
    flow: bool = False,
    shift: float = 1,
) -> tuple[float, ...]:
    """`steps` levels from `entry` down, then 0. The last is `exit_sigma` if a stage follows.

    A flow model's timesteps are evenly spaced before its `shift`.
    """
    if spacing == "karras":
        ends = noise_ratio(entry, flow), noise_ratio(exit_sigma or 0, flow)
        levels = [sigma_at(ratio, flow) for ratio in _karras(*ends, steps)]
    elif flow:
        first, last = (shifted(level, 1 / shift) for level in (entry, exit_sigma or 0))
        levels = [shifted(time, shift) for time in _evenly(first, last or first / steps, steps)]
    else:
        first = _nearest(TIMESTEP_SIGMAS, entry)
        last = _nearest(TIMESTEP_SIGMAS, exit_sigma) if exit_sigma else first / steps
        levels = [TIMESTEP_SIGMAS[round(t)] for t in _evenly(first, last, steps)]
    between = {level for level in levels[1:-1] if (exit_sigma or 0) < level < entry}
    last_level = {min(exit_sigma or levels[-1], entry)} if steps > 1 else set()
    return (*sorted({entry, *between, *last_level}, reverse=True), 0.0)


def _karras(first: float, last: float, steps: int) -> list[float]:
    # A last leap from well above 0 loses less than a wide gap between the levels before it.
    last = last or max(0.75 * min(first, 1) / steps, min(TIMESTEP_SIGMAS[0], first / 2))
    return [root**RHO for root in _evenly(first ** (1 / RHO), last ** (1 / RHO), steps)]


def _nearest(sigmas: Sequence[float], sigma: float) -> int:
    return min(range(len(sigmas)), key=lambda i: abs(math.log(sigmas[i] / sigma)))


def _evenly(first: float, last: float, count: int) -> list[float]:
    return torch.linspace(first, last, count, dtype=torch.float64).tolist()
