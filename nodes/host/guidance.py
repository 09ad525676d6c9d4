"""FA-CFG as a cfg function that keeps the model's own, such as RescaleCFG, working."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.samplers import CFGGuider
from torch import Tensor

from ...frecas_core import BandGuidance
from .hooks import STAGE, wrap

type CfgFunction = Callable[[dict[str, Any]], Tensor]


def guide_by_band(guider: CFGGuider, guidance: BandGuidance) -> None:
    """For a guider with options of its own. A distilled model at cfg 1 keeps to its one pass."""
    options = guider.model_options
    embeds = guider.model_patcher.model.model_config.unet_config.get("guidance_embed")
    if embeds and getattr(guider, "cfg1", guider.cfg) == 1:  # a dual guider has cfg1 and cfg2
        wrap(
            options, WrappersMP.APPLY_MODEL, STAGE, partial(_raise_embedded, guidance.embedded_gain)
        )
        guidance = BandGuidance(guidance.scale)
    options["sampler_cfg_function"] = BandCfg(guidance, options.get("sampler_cfg_function"))
    if guidance.high_weight(1) != 1:
        options["disable_cfg1_optimization"] = True


def _raise_embedded(gain: float, executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
    if "guidance" in kwargs:
        kwargs["guidance"] = kwargs["guidance"] * gain
    return executor(*args, **kwargs)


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
