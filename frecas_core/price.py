"""An estimate of the network's work on a plan, from sizes alone."""

from .canvas import Size
from .plan import Native, Plan, Stage

ATTENTION_SHARE = 0.13  # of a pass at native size; counted, it is 0.11 in SDXL and 0.15 in SD1.5


def relative_cost(plan: Plan, native: Native, direct_steps: int) -> float:
    """Against `direct_steps` of plain sampling at the final size. The VAE is left out."""
    # A model of unknown size starts at the one that the user gave for it.
    side = native.pixels / native.cell or _calls(plan.stages[0])[0].area ** 0.5
    work = sum(stage.steps * _step_cost(stage, side) for stage in plan.stages)
    return work / (direct_steps * _pass_cost(plan.stages[-1].size, None, side))


def _step_cost(stage: Stage, native_side: float) -> float:
    return sum(_pass_cost(size, stage.attention_window, native_side) for size in _calls(stage))


def _calls(stage: Stage) -> list[Size]:
    return [w.size for w in stage.tiling.windows(stage.size, 0)] if stage.tiling else [stage.size]


def _pass_cost(size: Size, window: int | None, native_side: float) -> float:
    """All but self-attention is linear in area. That also grows with what each cell sees."""
    seen = Size(*(min(side, window or side) for side in size))
    return size.area * (1 + ATTENTION_SHARE * (seen.area / native_side**2 - 1))
