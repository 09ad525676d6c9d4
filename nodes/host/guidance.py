"""FA-CFG as a cfg function that keeps the model's own, such as RescaleCFG, working."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...frecas_core import BandGuidance
from .hooks import Options

CfgFunction = Callable[[dict[str, Any]], Tensor]


def guide_by_band(options: Options, guidance: BandGuidance) -> None:
    options["sampler_cfg_function"] = BandCfg(guidance, options.get("sampler_cfg_function"))
    if guidance.high_weight(1) != 1:
        options["disable_cfg1_optimization"] = True


@dataclass(frozen=True)
class BandCfg:
    """Like every cfg function, it returns the input minus the clean prediction."""

    guidance: BandGuidance
    inner: CfgFunction | None

    def __call__(self, args: dict[str, Any]) -> Tensor:
        cond, uncond, cfg = args["cond"], args["uncond"], args["cond_scale"]
        inner = self.inner or (lambda _: uncond + (cond - uncond) * cfg)
        if args["input_uncond"] is None:  # no second pass was made, and zeros stand in for it
            return inner(args)
        extra = self.guidance.beyond_cfg(cond, uncond, cfg)
        if self.inner is None or math.isclose(cfg, 1, abs_tol=0.01):
            return inner(args) + extra
        # Ordinary CFG on this uncond is FA-CFG, and the inner function still sees the true cond.
        moved = uncond - extra / (cfg - 1)
        return inner({**args, "uncond": moved, "uncond_denoised": args["input"] - moved})
