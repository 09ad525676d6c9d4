"""FA-CFG: one guidance weight for the band the previous stage had, another for what is new."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .canvas import Size, resize

PAPER_CFG, PAPER_CFG_HIGH = 7.5, 35
EMBEDDED_POWER = 0.39  # HiFlow's guidance of 3.5, 4.5 and 6 at 1, 2 and 4 times the side


@dataclass(frozen=True)
class BandGuidance:
    """`scale` is this stage's side over the previous one's.

    If `follows_cfg`, `cfg_high` is the weight at a cfg of 7.5 and shrinks to 1 along with the cfg.
    If `capped`, no cell gets more of that extra guidance than its image's mean.
    """

    scale: float
    cfg_high: float = PAPER_CFG_HIGH
    follows_cfg: bool = True
    growth: float | None = None  # this stage's side over the first one's, if that is not `scale`
    capped: bool = False

    def __call__(self, cond: Tensor, uncond: Tensor, cfg: float) -> Tensor:
        """The guided prediction in float32. It holds for noise, v and clean predictions alike."""
        return uncond.float().lerp(cond.float(), cfg) + self.beyond_cfg(cond, uncond, cfg)

    def beyond_cfg(self, cond: Tensor, uncond: Tensor, cfg: float) -> Tensor:
        """What FA-CFG adds to ordinary CFG."""
        difference = cond.float() - uncond.float()
        size = Size.of(difference)
        high = difference - resize(resize(difference, size.times(1 / self.scale)), size)
        return (self.high_weight(cfg) - cfg) * (_without_peaks(high) if self.capped else high)

    def high_weight(self, cfg: float) -> float:
        if not self.follows_cfg:
            return self.cfg_high
        return max(cfg, 1 + (cfg - 1) * (self.cfg_high - 1) / (PAPER_CFG - 1))

    @property
    def embedded_gain(self) -> float:
        """For a model that takes its guidance as an input, and has no second pass to split."""
        strength = (self.cfg_high - 1) / (PAPER_CFG_HIGH - 1)
        return (self.growth or self.scale) ** (EMBEDDED_POWER * strength)


def _without_peaks(band: Tensor) -> Tensor:
    """Edges can get ten times the usual push, which burns them. Each cell keeps its direction."""
    lengths = band.square().sum(1, keepdim=True).sqrt().clamp(min=torch.finfo(band.dtype).tiny)
    return band * (lengths.mean((-2, -1), keepdim=True) / lengths).clamp(max=1)
