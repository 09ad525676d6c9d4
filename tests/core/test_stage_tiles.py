"""The planner's tiles, and its plans for existing images."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from frecas.frecas_core import (
    Native,
    Recipe,
    Size,
    fuse,
    match_colour,
    plan_cascade,
    plan_upscale,
)
from frecas.frecas_core.anchor import anchored
from frecas.frecas_core.tiling import WRAPS

SDXL = Native("sdxl", 1024, 8)
SIGMAS = (14.6, 3, 1.2, 0.6, 0.1, 0)
sizes = st.builds(Size, st.integers(1, 1500), st.integers(1, 1500))


def call_of(stage):
    return stage.tiling.tile_on(stage.size) if stage.tiling else stage.size


@example(Size(136, 600), 1024, "none", None)  # a panorama that is a little higher than a tile
@given(sizes, st.integers(700, 4096), st.sampled_from(list(WRAPS)), st.sampled_from([None, 192]))
def test_no_call_is_over_the_limit_and_tiles_cover_the_stage(target, pixels, wrap, max_side):
    native = SDXL._replace(max_side=max_side)
    for stage in plan_cascade(target, native, SIGMAS, Recipe(tile_pixels=pixels, wrap=wrap)).stages:
        assert call_of(stage).area <= (pixels // 8) ** 2
        assert max(call_of(stage)) <= (max_side or 1600)
        if stage.tiling:
            windows = stage.tiling.windows(stage.size, seed=1)
            assert fuse(stage.size, ((w, torch.ones(w.size), 1.0) for w in windows)).all()


@pytest.mark.parametrize("pixels", [1280, 2304, 4096])
def test_the_largest_call_does_not_grow_with_the_canvas(pixels):
    recipe = Recipe(tile_pixels=pixels)
    plans = (plan_cascade(Size(side, side), SDXL, SIGMAS, recipe) for side in (512, 1024, 2048))
    largest = [max(call_of(stage).area for stage in plan.stages) for plan in plans]
    assert largest[0] == max(largest)


@pytest.mark.parametrize("pixels", [1280, 2304, 4096])
def test_the_work_keeps_pace_with_the_area_wherever_the_grid_falls(pixels):
    twenty = [*(14.6 * 0.75**step for step in range(20)), 0]

    def work_for_area(side):
        stages = plan_cascade(Size(side, side), SDXL, twenty, Recipe(tile_pixels=pixels)).stages
        calls = [s.steps * (s.tiling.count_on(s.size) if s.tiling else 1) for s in stages]
        return sum(n * call_of(s).area for n, s in zip(calls, stages, strict=True)) / side**2

    assert max(map(work_for_area, range(512, 2049, 8))) < 1.1 * work_for_area(512)


@given(sizes, sizes, st.floats(0.01, 1), st.sampled_from([SDXL, Native("flow", 1024, 8, 3)]))
def test_any_image_has_a_plan_that_only_grows(source, target, change, native):
    look, *stages = plan_upscale(source, target, native, change).stages
    assert (look.steps, look.records_maps) == (1, True)
    areas = [stage.size.area for stage in stages]
    assert areas == sorted(areas)
    assert areas[-1] >= target.area
    assert areas[0] > 0.6 * 128**2


@pytest.mark.parametrize(("wrap", "joined"), [("x", True), ("none", False)])
def test_colour_is_matched_smoothly_and_detail_is_left(wrap, joined):
    source = torch.linspace(0.4, 0.6, 32).expand(1, 3, 32, 32)
    grain = (torch.arange(128) % 2 - 0.5).expand(1, 3, 128, 128) / 10
    shift = match_colour(0.3 + grain, source, wrap) - grain
    assert float(shift.mean()) == pytest.approx(0.5, abs=1e-4)
    assert (shift - shift.roll(1, -1)).abs().max().lt(0.03) == joined


def test_the_anchor_halves_a_broad_error_early_on_and_leaves_detail():
    clean, grain = torch.ones(1, 4, 16, 16), torch.arange(16) % 2 - 0.5
    prediction = clean + 1 + grain
    assert torch.allclose(anchored(prediction, clean, 0.2), clean + 0.5 + grain)
    assert torch.equal(anchored(prediction, clean, 0.4), prediction)
