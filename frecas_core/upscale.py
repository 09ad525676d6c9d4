"""The stages that enlarge an existing image."""

import math
from dataclasses import replace

from .canvas import Size
from .checks import check_range
from .levels import noise_ratio, sigma_at
from .plan import Native, Plan, Stage
from .planner import chained, late_stages, settings_for
from .recipe import Recipe
from .sizes import NEAR_NATIVE, over_native, shrink, sizes_up_to
from .tiling import GRAIN

USUAL_CHANGE = 0.5  # the one that leaves the recipe's levels as they are
FIRST_SCALE = 2  # whatever the source's size, so that `change` means the same at every scale


def plan_upscale(
    source: Size,
    target: Size,
    native: Native,
    change: float = USUAL_CHANGE,
    recipe: Recipe | None = None,
) -> Plan:
    """The first stage is one look at the image at native size, for its attention maps.

    The last is `target`, or has its shape at native size if it is smaller than that.
    """
    check_range("change", change, 0.01, 1)
    recipe = recipe or Recipe()
    side = native.side(recipe.native_pixels)
    above = over_native(target, side)
    if math.sqrt(target.area) * NEAR_NATIVE < side:
        target = target.times(side / math.sqrt(target.area) / GRAIN).times(GRAIN)
        above = over_native(target, side)
    ratio = max(1, min(math.sqrt(target.area / source.area), above))
    sizes = sizes_up_to(target, ratio, recipe.stages)

    # A finished image has no layout left to settle, so every stage starts as low as a last one.
    last = settings_for(replace(recipe, exit_sigmas=(), late_steps=()), native, 1)
    recipe = replace(
        recipe,
        exit_sigmas=recipe.exit_sigmas or last.exit_sigmas,
        late_steps=recipe.late_steps or last.late_steps,
    )
    usual = settings_for(recipe, native, len(sizes))
    ratios = (noise_ratio(level, native.flow) for level in usual.exit_sigmas)
    exits = tuple(sigma_at(one * change / USUAL_CHANGE, native.flow) for one in ratios)
    look = Stage(shrink(target, max(above, 1)), (usual.exit_sigmas[0], 0.0))
    # Strong guidance on fine detail bends outlines even at low noise, so it eases off too.
    share = 1 if recipe.cfg_high is not None else min(1, change / USUAL_CHANGE)
    settings = usual._replace(exit_sigmas=exits, cfg_high=usual.cfg_high * share)
    later = late_stages([look.size, *sizes], settings, native, recipe, FIRST_SCALE)
    return chained([look, *later], exits, native, recipe)
