"""Samples a cascade's stages, one `guider.sample` call each, within the card's memory."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import latent_preview
import torch
from comfy.samplers import CFGGuider, Sampler
from comfy.sd import VAE
from torch import Tensor

from ...frecas_core import Plan, Recipe, Size, Stage, Start, resize
from ...frecas_core.sizes import NEAR_NATIVE
from .announce import announce
from .families import native_of, say_what_is_off
from .hooks import TILES, Run, before_each_run, copy_guider
from .maps import PromptMaps, maps_of
from .memory import first_that_fits, network_tile, vae_tile
from .momentum import forget_momentum
from .sampling import sample, stage_seed
from .stage_guider import stage_guider
from .tile_conds import stranded_in
from .tiles import MAX_BATCH, anchor_run, check_can_tile, tile_run
from .vae import codec_of

SHOWN = 256  # cells a side; a previewer such as TAESD would run out of memory on a vast canvas
FOCUS_SHOWN = 64


class Outcome(NamedTuple):
    """What a stage gave: its clean latent, and a small copy of the positive prompt's maps."""

    stage: Stage
    latent: Tensor
    focus: Tensor | None


class CascadeRun:
    def __init__(
        self,
        planner: Callable[[Recipe], Plan],
        recipe: Recipe | None,
        guider: CFGGuider,
        sampler: Sampler,
        vae: VAE,
        batch: int,
        seed: int,
        direct_steps: int | None = None,
        mask: Tensor | None = None,
    ) -> None:
        self.planner, self.guider, self.sampler = planner, guider, sampler
        self.seed, self.mask, self.model = seed, mask, guider.model_patcher
        self.native, self.together = native_of(self.model), MAX_BATCH
        recipe = recipe or Recipe()
        self.side = self.native.side(recipe.native_pixels)
        trial = Run(copy_guider(guider), torch.Size(), [], seed)
        trial.guider.conds = guider.original_conds
        self.can_tile = not stranded_in(trial)
        self.recipe = self.for_this_card(recipe, vae, batch)
        self.plan = planner(self.recipe)
        if any(stage.tiling for stage in self.plan.stages):
            check_can_tile(trial)
        self.direct_steps = direct_steps or self.plan.steps
        pixels = batch * self.plan.stages[-1].size.times(self.native.cell).area
        self.codec = codec_of(vae, self.recipe.wrap, self.recipe.vae_tile_pixels, pixels)
        self.preview = latent_preview.prepare_callback(self.model, self.plan.steps)
        self.outcomes: list[Outcome] = []
        self.x0 = torch.empty(0)
        self.announce()
        say_what_is_off(self.model)

    def for_this_card(self, recipe: Recipe, vae: VAE, batch: int) -> Recipe:
        """Fills in what the recipe leaves open, from the card and from MultiDiffusion Tiles."""
        tiling = self.model.get_attachment(TILES)
        fits = network_tile(self.model, self.side, self.native.cell, batch)
        return replace(
            recipe,
            tile_pixels=recipe.tile_pixels or (fits if self.can_tile else None),
            vae_tile_pixels=recipe.vae_tile_pixels or vae_tile(vae),
            tiling=tiling,
            wrap=tiling.wrap if tiling and recipe.wrap == "none" else recipe.wrap,
        )

    def announce(self) -> None:
        announce(self.plan, self.native, self.direct_steps)
        logging.info(
            "FreCaS: a recipe with tile_size %s and vae_tile_size %s pins this plan on any card.",
            self.recipe.tile_pixels or 0,
            self.recipe.vae_tile_pixels,
        )

    def sample_stage(
        self, planned: Stage, start: Start[PromptMaps]
    ) -> tuple[Tensor, PromptMaps | None]:
        stages = self.ways_to_run(planned.index)
        return first_that_fits(stages, lambda stage: self.attempt(stage, start))

    def ways_to_run(self, index: int) -> Iterator[Stage]:
        """The stage as planned, and then in ever smaller calls, which later stages keep to."""
        yield (stage := self.plan.stages[index])
        self.together = 1
        if self.call_side(stage) <= self.side * NEAR_NATIVE or not self.can_tile:
            yield stage  # once more with the card to itself, since smaller tiles cost quality
        while self.can_tile and (side := int(self.call_side(stage) * 0.7)) >= max(4, self.side / 3):
            self.recipe = replace(self.recipe, tile_pixels=side * self.native.cell, tiling=None)
            later = self.planner(self.recipe).stages[index:]
            self.plan = replace(self.plan, stages=self.plan.stages[:index] + later)
            self.announce()
            yield (stage := later[0])

    @staticmethod
    def call_side(stage: Stage) -> float:
        return math.sqrt((stage.tiling.tile_on(stage.size) if stage.tiling else stage.size).area)

    def attempt(self, stage: Stage, start: Start[PromptMaps]) -> tuple[Tensor, PromptMaps | None]:
        target = self.plan.stages[-1].size
        guider, exchange = stage_guider(self.guider, stage, start, target, self.codec)
        before_each_run(guider.model_options, TILES, partial(self.prepare, stage, start.clean))
        done = sum(earlier.steps for earlier in self.plan.stages[: stage.index])

        def report(step: int, x0: Tensor, x: Tensor, _: int) -> None:
            self.x0 = x0
            self.preview(done + min(step, stage.steps - 1), _within(x0, SHOWN), x, self.plan.steps)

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
            tile_run(run, tiling, self.native.cell, self.together if tiling.shifts else 1)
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
    return resize(planes, size.times(min(1, side / math.sqrt(size.area))), "area")
