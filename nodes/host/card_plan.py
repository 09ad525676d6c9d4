"""A cascade's plan for this card. Its calls shrink if the card turns out not to take them."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from comfy.samplers import CFGGuider
from comfy.sd import VAE

from ...frecas_core import Plan, Recipe, Stage
from ...frecas_core.sizes import NEAR_NATIVE
from .announce import announce
from .families import native_of
from .hooks import TILES
from .memory import network_tile, vae_tile
from .tile_conds import check_can_tile, stranded_in
from .tiles import MAX_BATCH

SHRINK = 0.7  # of a call's side, each time that memory runs out


class CardPlan:
    """The card, and any MultiDiffusion Tiles on the model, fill in what the recipe leaves open."""

    def __init__(
        self,
        planner: Callable[[Recipe], Plan],
        recipe: Recipe,
        guider: CFGGuider,
        vae: VAE,
        batch: int,
        direct_steps: int | None = None,
    ) -> None:
        model, conds = guider.model_patcher, guider.original_conds
        self.planner, self.native, self.together = planner, native_of(model), MAX_BATCH
        self.batch, self.side = batch, self.native.side(recipe.native_pixels)
        self.vae_tile = recipe.vae_tile_pixels or vae_tile(vae)
        self.can_tile = not stranded_in(conds, guider.model_options)
        tiling = model.get_attachment(TILES)
        fits = network_tile(model, self.side, self.native.cell, batch)
        self.recipe = replace(
            recipe,
            tile_pixels=recipe.tile_pixels or (fits if self.can_tile else None),
            tiling=tiling,
            wrap=tiling.wrap if tiling and recipe.wrap == "none" else recipe.wrap,
        )
        self.plan = planner(self.recipe)
        if any(stage.tiling for stage in self.plan.stages):
            check_can_tile(conds, guider.model_options)
        self.direct_steps = direct_steps or self.plan.steps
        self.announce()

    def announce(self) -> None:
        announce(self.plan, self.native, self.direct_steps)
        logging.info(
            "FreCaS: a recipe with tile_size %s and vae_tile_size %s pins this plan on any card.",
            self.recipe.tile_pixels or 0,
            self.vae_tile,
        )

    def ways_to_run(self, index: int) -> Iterator[Stage]:
        """The stage as planned, and then in ever smaller calls, which later stages keep to."""
        yield (stage := self.plan.stages[index])
        self.together = 1
        if _call_side(stage) <= self.side * NEAR_NATIVE or not self.can_tile:
            yield stage  # once more with the card to itself, since smaller tiles cost quality
        while self.can_tile and (side := int(_call_side(stage) * SHRINK)) >= max(4, self.side / 3):
            self.recipe = replace(self.recipe, tile_pixels=side * self.native.cell, tiling=None)
            later = self.planner(self.recipe).stages[index:]
            self.plan = replace(self.plan, stages=self.plan.stages[:index] + later)
            self.announce()
            yield (stage := later[0])


def _call_side(stage: Stage) -> float:
    return math.sqrt((stage.tiling.tile_on(stage.size) if stage.tiling else stage.size).area)
