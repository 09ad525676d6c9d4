"""The stages of a cascade, worked out without a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, TypeVar

from .canvas import Size
from .checks import check_choice
from .guidance import BandGuidance
from .levels import TIMESTEP_SIGMAS, at_native_shift, cut, entry_sigma, late_sigmas, noise_ratio
from .presets import PRESETS
from .recipe import MAX_STAGES, Recipe

NEAR_NATIVE = 1.1  # up to this ratio of sides, one stage is enough
MAX_GROWTH = 2.25  # of the side, in one transition
GRAIN = 4  # cells; the sides of the stages before the last are multiples of it

T = TypeVar("T")


class Native(NamedTuple):
    """What the planner knows of a model."""

    family: str  # a column of the presets: "sd", "sdxl" or "flow"
    pixels: int  # the side of the square it was trained on, or 0 if that is not known
    cell: int  # pixels along a latent cell
    shift: float = 1  # of a flow model's schedule at that size
    max_side: int | None = None  # in cells, for a model that has no positions beyond it

    @property
    def flow(self) -> bool:
        return self.family == "flow"

    def side(self, pixels: int | None = None) -> int:
        """In cells. `pixels` is the user's word on it."""
        if not (pixels or self.pixels):
            raise ValueError(
                "native_size is needed, since the size that this model was trained on is not "
                "known. Connect a FreCaS Recipe, and set it there."
            )
        return round((pixels or self.pixels) / self.cell)


@dataclass(frozen=True)
class Stage:
    size: Size
    sigmas: tuple[float, ...]
    index: int = 0
    hands_over: bool = False  # its clean prediction at sigmas[-2] goes on to another stage
    guidance: BandGuidance | None = None
    map_weight: float = 0.0  # w_c, for the maps of the stage before
    records_maps: bool = False
    attention_window: int | None = None  # its side in cells; None is full self-attention

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]
    cell: int
    upscale_method: str = "bilinear"

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def __str__(self) -> str:
        return ", then ".join(
            f"{s.size.width * self.cell}x{s.size.height * self.cell} "
            f"({s.steps} steps from sigma {s.sigmas[0]:.3g})"
            for s in self.stages
        )


def plan_cascade(
    target: Size, native: Native, sigmas: Sequence[float], recipe: Recipe | None = None
) -> Plan:
    """Plan the way to `target`. `sigmas` is the schedule of a whole run at native size.

    A schedule that starts low (img2img) joins the cascade at the largest stage that starts above
    it, since a smaller one would lose detail that the noise leaves intact.
    """
    recipe = recipe or Recipe()
    preset = PRESETS[recipe.preset]
    check_choice("family", native.family, preset.settings)
    side = native.side(recipe.native_pixels)
    sizes = stage_sizes(target, side, recipe.stages)
    if len(sizes) == 1:
        return Plan((Stage(target, tuple(sigmas)),), native.cell)

    count, flow = len(sizes) - 1, native.flow
    sigmas = at_native_shift(sigmas, native.shift) if flow else sigmas
    settings = preset.settings[native.family][count > 1]
    exits = _for_each("exit_sigmas", recipe.exit_sigmas, settings.exit_sigmas, count)
    steps = _for_each("late_steps", recipe.late_steps, settings.late_steps, count)
    gamma = _given_or(recipe.gamma, settings.gamma)
    map_weight = _given_or(recipe.map_weight, settings.map_weight)
    cfg_high = _given_or(recipe.cfg_high, settings.cfg_high)
    window = side if _given_or(recipe.windowed, preset.windowed) else None

    stages = [Stage(sizes[0], tuple(sigmas))]
    for size, left_at, exit_sigma, step_count in zip(
        sizes[1:], exits, (*exits[1:], None), steps, strict=True
    ):
        scale = math.sqrt(size.area / stages[-1].size.area)
        entry = checked_entry(left_at, scale, gamma, exit_sigma, flow)
        if sigmas[0] <= entry:
            stages = [Stage(size, tuple(sigmas), attention_window=window)]
            continue
        before, growth = stages.pop(), math.sqrt(size.area / sizes[0].area)
        stages += [
            replace(
                before,
                sigmas=cut(before.sigmas, left_at, flow),
                hands_over=True,
                records_maps=map_weight > 0,
            ),
            Stage(
                size,
                late_sigmas(entry, step_count, preset.spacing, exit_sigma, flow, native.shift),
                index=before.index + 1,
                guidance=BandGuidance(scale, cfg_high, recipe.cfg_high is None, growth),
                map_weight=map_weight,
                attention_window=window,
            ),
        ]
    if sigmas[-1] > 0 and len(stages) > 1:
        stages[-1] = _leave_noise(stages[-1], sigmas[-1])
    return Plan(tuple(stages), native.cell, recipe.upscale_method)


def stage_sizes(target: Size, native_side: int, stages: int | None = None) -> list[Size]:
    """From the native area, in the target's shape, up to the target by equal factors."""
    ratio = math.sqrt(target.area) / native_side
    if ratio <= (1 if stages else NEAR_NATIVE):
        return [target]
    count = stages - 1 if stages else min(math.ceil(math.log(ratio, MAX_GROWTH)), MAX_STAGES - 1)
    return [_shrink(target, ratio ** (1 - i / count)) for i in range(count)] + [target]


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


def _shrink(target: Size, ratio: float) -> Size:
    """Round to the grain. A wrong shape would stretch the image, so it counts more than area."""

    def choices(side: int) -> set[int]:
        grains = side / ratio / GRAIN
        return {min(side, GRAIN * max(1, f(grains))) for f in (math.floor, math.ceil)}

    def error(size: Size) -> float:
        down, across = (math.log(a * ratio / b) for a, b in zip(size, target, strict=True))
        return 3 * abs(down - across) + abs(down + across)

    return min(sorted(map(Size._make, product(*map(choices, target)))), key=error)


def _leave_noise(stage: Stage, sigma: float) -> Stage:
    """Stop where the user's schedule stops, for a refiner to go on from."""
    if sigma >= stage.sigmas[0]:
        raise ValueError(
            f"sigmas stop at {sigma:.3g}, but the last stage starts at {stage.sigmas[0]:.3g}. "
            "Let them run below that."
        )
    return replace(stage, sigmas=(*(level for level in stage.sigmas if level > sigma), sigma))


def _for_each(name: str, given: tuple[T, ...], preset: tuple[T, ...], count: int) -> tuple[T, ...]:
    if len(given) not in (0, 1, count):
        raise ValueError(
            f"{name} has {len(given)} values, but this cascade grows {count} time(s). "
            f"Give one value for each, one for all, or set stages to {len(given) + 1}."
        )
    values = given or preset
    return (values[:1] * count + values)[-count:]


def _given_or(given: T | None, preset: T) -> T:
    return preset if given is None else given
