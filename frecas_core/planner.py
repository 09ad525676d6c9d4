"""Works out the stages of a cascade, without a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from .canvas import Size
from .checks import check_choice
from .guidance import BandGuidance
from .levels import TIMESTEP_SIGMAS, at_native_shift, cut, entry_sigma, late_sigmas, noise_ratio
from .plan import Native, Plan, Stage
from .presets import PRESETS, Settings
from .recipe import Recipe
from .sizes import NEAR_NATIVE, fitting_tiling, panorama_tiling, stage_sizes
from .tiling import Tiling


def plan_cascade(
    target: Size, native: Native, sigmas: Sequence[float], recipe: Recipe | None = None
) -> Plan:
    """Plan the way to `target`. `sigmas` is the schedule of a whole run at native size.

    A schedule that starts low (img2img) joins the cascade at the largest stage that starts above
    it, since a smaller one would lose detail that the noise leaves intact.
    """
    recipe, flow = recipe or Recipe(), native.flow
    check_choice("family", native.family, PRESETS[recipe.preset].settings)
    sizes = stage_sizes(target, native.side(recipe.native_pixels), recipe.stages)
    if len(sizes) == 1:
        return chained([Stage(target, tuple(sigmas))], (), native, recipe)

    sigmas = at_native_shift(sigmas, native.shift) if flow else tuple(sigmas)
    settings = settings_for(recipe, native, len(sizes) - 1)
    stages = [Stage(sizes[0], sigmas), *late_stages(sizes, settings, native, recipe)]
    joins = max(index for index, stage in enumerate(stages) if sigmas[0] <= stage.sigmas[0])
    first = Stage(sizes[joins], sigmas, attention_window=stages[joins].attention_window)
    stages = [first, *stages[joins + 1 :]]
    if sigmas[-1] > 0 and len(stages) > 1:
        stages[-1] = _leave_noise(stages[-1], sigmas[-1])
    return chained(stages, settings.exit_sigmas[joins:], native, recipe)


def settings_for(recipe: Recipe, native: Native, count: int) -> Settings:
    """The recipe's values, or else its preset's, for `count` transitions."""
    preset = PRESETS[recipe.preset].settings[native.family][count > 1]
    return Settings(
        _for_each("exit_sigmas", recipe.exit_sigmas, preset.exit_sigmas, count),
        _for_each("late_steps", recipe.late_steps, preset.late_steps, count),
        _given_or(recipe.gamma, preset.gamma),
        _given_or(recipe.cfg_high, preset.cfg_high),
        _given_or(recipe.map_weight, preset.map_weight),
        _given_or(recipe.capped, preset.capped),
    )


def late_stages(
    sizes: Sequence[Size],
    settings: Settings,
    native: Native,
    recipe: Recipe,
    first_scale: float | None = None,
) -> Iterator[Stage]:
    """A stage for each size but the first."""
    preset, exits = PRESETS[recipe.preset], settings.exit_sigmas
    windowed = _given_or(recipe.windowed, preset.windowed)
    scales = [math.sqrt(size.area / before.area) for before, size in pairwise(sizes)]
    scales[0] = first_scale or scales[0]
    for size, scale, left_at, exit_sigma, steps in zip(
        sizes[1:], scales, exits, (*exits[1:], None), settings.late_steps, strict=True
    ):
        entry = checked_entry(left_at, scale, settings.gamma, exit_sigma, native.flow)
        growth = math.sqrt(size.area / sizes[0].area)
        yield Stage(
            size,
            late_sigmas(entry, steps, preset.spacing, exit_sigma, native.flow, native.shift),
            guidance=BandGuidance(
                scale, settings.cfg_high, recipe.cfg_high is None, growth, settings.capped
            ),
            map_weight=settings.map_weight,
            attention_window=native.side(recipe.native_pixels) if windowed else None,
        )


def chained(stages: list[Stage], exits: Sequence[float], native: Native, recipe: Recipe) -> Plan:
    """Number and tile the stages, and have each but the last hand over at its exit."""
    linked = []
    for index, stage in enumerate(stages):
        tiling = _tiling_for(stage.size, index == 0, len(stages) > 1, native, recipe)
        if tiling:
            tiling.check_on(stage.size)
        stage = replace(stage, index=index, tiling=tiling)
        if index + 1 < len(stages):
            # Maps from tiles would lack the whole view, and would grow with the canvas.
            records = stages[index + 1].map_weight > 0 and (index == 0 or tiling is None)
            sigmas = cut(stage.sigmas, exits[index], native.flow)
            stage = replace(stage, sigmas=sigmas, hands_over=True, records_maps=records)
        linked.append(stage)
    return Plan(tuple(linked), native.cell, recipe.upscale_method)


def _tiling_for(
    size: Size, first: bool, grows: bool, native: Native, recipe: Recipe
) -> Tiling | None:
    side = native.side(recipe.native_pixels)
    limit = recipe.tile_pixels and recipe.tile_pixels // native.cell
    # A first stage that only differs in shape from the given tile is better left whole.
    if (given := recipe.tiling) and not (
        first and grows and size.area <= given.tile.area * NEAR_NATIVE**2
    ):
        return given if given.splits(size) else None
    if first and (panorama := panorama_tiling(size, side, limit, recipe.wrap)):
        return panorama
    tiling = fitting_tiling(size, side, limit, native.max_side, recipe.wrap)
    # A wrap that is drawn from noise needs its join to move.
    return replace(tiling, shifts=True) if tiling and first and recipe.wrap != "none" else tiling


def checked_entry(
    left_at: float, scale: float, gamma: float, exit_sigma: float | None, flow: bool = False
) -> float:
    """The entry level of a stage that runs down to `exit_sigma`, if it has room to."""
    entry = entry_sigma(left_at, scale, gamma, flow)
    if noise_ratio(entry, flow) >= TIMESTEP_SIGMAS[-1] / 2:
        raise ValueError(
            f"An exit sigma of {left_at:.3g} with gamma {gamma:g} starts the next stage at "
            f"{entry:.3g}, which erases the image. Lower the exit sigma or gamma."
            + (" A flow model's sigmas run from 0 to 1." if flow else "")
        )
    if exit_sigma and exit_sigma > entry:
        raise ValueError(
            f"A stage starts at sigma {entry:.3g}, below its exit sigma of {exit_sigma:.3g}. "
            "Lower that exit sigma, or raise gamma."
        )
    return entry


def _leave_noise(stage: Stage, sigma: float) -> Stage:
    """Stop where the user's schedule stops, for a refiner to go on from."""
    if sigma >= stage.sigmas[0]:
        raise ValueError(
            f"sigmas stop at {sigma:.3g}, but the last stage starts at {stage.sigmas[0]:.3g}. "
            "Let them run below that."
        )
    return replace(stage, sigmas=(*(level for level in stage.sigmas if level > sigma), sigma))


def _for_each[T](
    name: str, given: tuple[T, ...], preset: tuple[T, ...], count: int
) -> tuple[T, ...]:
    if len(given) not in (0, 1, count):
        raise ValueError(
            f"{name} has {len(given)} values, but this cascade grows {count} time(s). "
            f"Give one value for each, one for all, or set stages to {len(given) + 1}."
        )
    values = given or preset
    return (values[:1] * count + values)[-count:]


def _given_or[T](given: T | None, preset: T) -> T:
    return preset if given is None else given
