"""Sets up the user's guider for one stage of a cascade."""

import math
from functools import cache

from comfy.samplers import CFGGuider

from ...frecas_core import Codec, Size, Stage, Start, transition
from .ahead import run_ahead
from .attention import window_attention
from .conds import rescale
from .guidance import guide_by_band
from .hooks import STAGE, Cond, before_each_run, copy_guider
from .maps import MapExchange, PromptMaps


def stage_guider(
    guider: CFGGuider, stage: Stage, start: Start[PromptMaps], target: Size, codec: Codec
) -> tuple[CFGGuider, MapExchange]:
    """A copy of the guider, and the exchange that holds the stage's maps once it has run.

    The conds are measured on `target`.
    """
    guider = copy_guider(guider)
    if stage.index > 0 or stage.hands_over or stage.tiling:  # else it is a plain KSampler run
        run_ahead(guider.model_options)
    # An inpainting model is to see the user's masked image, not the previous stage's filling.
    defaults = {}
    if stage.index > 0 and start.source is not None and guider.model_patcher.model.concat_keys:
        defaults["concat_latent_image"] = start.source
    shrunk = cache(lambda latent: transition(latent, stage.size, codec).to(latent.device))

    def fitted(cond: Cond) -> Cond:
        return defaults | rescale(cond, target, stage.size, shrunk)

    before_each_run(guider.model_options, STAGE, lambda run: run.edit_conds(fitted))
    if stage.guidance:
        guide_by_band(guider, stage.guidance)
    if stage.attention_window:
        window_attention(guider.model_options, guider.model_patcher.model, stage.attention_window)
    exchange = MapExchange(start.maps, stage.map_weight, _last_step_below(stage))
    if stage.map_weight or stage.records_maps:
        exchange.attach(guider)
    return guider, exchange


def _last_step_below(stage: Stage) -> float:
    """Solvers differ in where and how often they call the model, so recording goes by level."""
    if not stage.records_maps:
        return 0
    return stage.sigmas[-3] * 0.999 if stage.steps > 1 else math.inf
