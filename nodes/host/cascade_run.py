"""Samples a cascade's stages, one `guider.sample` call each."""

import math
from functools import partial
from typing import NamedTuple

import comfy.sample
import latent_preview
import torch
from comfy.samplers import CFGGuider, Sampler
from comfy.sd import VAE
from torch import Tensor

from ...frecas_core import Size, Stage, Start, resize
from .card_plan import CardPlan
from .families import say_what_is_off
from .hooks import TILES, Run, before_each_run
from .maps import PromptMaps, maps_of
from .memory import first_that_fits
from .momentum import forget_momentum
from .sampling import sample, stage_seed
from .stage_guider import stage_guider
from .tiles import anchor_run, tile_run
from .vae import codec_of

SHOWN = 256  # cells a side; a previewer such as TAESD would run out of memory on a vast canvas
FOCUS_SHOWN = 64


class Outcome(NamedTuple):
    """What a stage gave: its clean latent, and a small copy of the positive prompt's maps."""

    stage: Stage
    latent: Tensor
    focus: Tensor | None


class CascadeRun:
    """Gives the core's loop its `sample_stage` and its `codec`."""

    def __init__(
        self,
        card: CardPlan,
        guider: CFGGuider,
        sampler: Sampler,
        vae: VAE,
        seed: int,
        mask: Tensor | None = None,
    ) -> None:
        self.card, self.guider, self.sampler = card, guider, sampler
        self.seed, self.mask, self.model = seed, mask, guider.model_patcher
        pixels = card.batch * card.plan.stages[-1].size.times(card.plan.cell).area
        self.codec = codec_of(vae, card.recipe.wrap, card.recipe.vae_tile_pixels, pixels)
        self.preview = latent_preview.prepare_callback(self.model, card.plan.steps)
        self.outcomes: list[Outcome] = []
        self.x0 = torch.empty(0)
        say_what_is_off(self.model)

    def noise(self, stage: Stage, like: Tensor, batch_index: list[int] | None = None) -> Tensor:
        return comfy.sample.prepare_noise(like, stage_seed(self.seed, stage.index), batch_index)

    def sample_stage(
        self, planned: Stage, start: Start[PromptMaps]
    ) -> tuple[Tensor, PromptMaps | None]:
        stages = self.card.ways_to_run(planned.index)
        return first_that_fits(stages, lambda stage: self.attempt(stage, start))

    def attempt(self, stage: Stage, start: Start[PromptMaps]) -> tuple[Tensor, PromptMaps | None]:
        plan = self.card.plan
        guider, exchange = stage_guider(self.guider, stage, start, plan.stages[-1].size, self.codec)
        before_each_run(guider.model_options, TILES, partial(self.prepare, stage, start.clean))
        done = sum(earlier.steps for earlier in plan.stages[: stage.index])

        def report(step: int, x0: Tensor, x: Tensor, _: int) -> None:
            self.x0 = x0
            self.preview(done + min(step, stage.steps - 1), _within(x0, SHOWN), x, plan.steps)

        seed = stage_seed(self.seed, stage.index)
        result = sample(
            guider, self.sampler, stage.sigmas, start.clean, start.noise, seed, self.mask, report
        )
        # Some solvers end short of 0, or extrapolate to it; the prediction is clean for them all.
        result = self.prediction().to(result) if stage.hands_over else result
        maps = exchange.recorded() if stage.records_maps else None
        self.outcomes.append(Outcome(stage, result, self.focus_of(maps or {})))
        return result, maps

    def prepare(self, stage: Stage, clean: Tensor, run: Run) -> None:
        forget_momentum(run)
        if tiling := stage.tiling:
            # Tiles that stand still are as large as the card can take.
            tile_run(run, tiling, self.card.plan.cell, self.card.together if tiling.shifts else 1)
            if stage.index > 0:
                anchor_run(run, clean)

    def focus_of(self, maps: PromptMaps) -> Tensor | None:
        prompts = (cond.get("cross_attn") for cond in self.guider.original_conds["positive"])
        found = (maps_of(maps, prompt) for prompt in prompts if prompt is not None)
        return next((_within(one, FOCUS_SHOWN) for one in found if one is not None), None)

    def prediction(self) -> Tensor:
        return self.model.model.process_latent_out(self.x0.float())


def _within(planes: Tensor, side: int) -> Tensor:
    size = Size.of(planes)
    return resize(planes, size.times(min(1, side / math.sqrt(size.area))))
