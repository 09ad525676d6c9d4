import math
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frecas.frecas_core import Native, Recipe, Size, plan_cascade
from frecas.frecas_core.levels import TIMESTEP_SIGMAS, shifted

SD, SDXL = Native("sd", 512, 8), Native("sdxl", 1024, 8)
EVERY_TIMESTEP = [*reversed(TIMESTEP_SIGMAS), 0]
FLOW = Native("flow", 1024, 8, shift=3)
EULER_20 = [shifted(step / 20, 3) for step in range(20, -1, -1)]
DDIM_50 = [*TIMESTEP_SIGMAS[981::-20], 0]


@pytest.mark.parametrize(
    ("native", "pixels", "hand_overs", "late_steps", "cfg_high", "map_weight"),
    [
        (SD, 1024, [0.344, 0.973], [10], 45, 0.6),
        (SD, 2048, [0.572, 1.617, 0.572, 1.617], [10, 10], 35, 0.4),
        (SDXL, 2048, [0.572, 0.961], [10], 35, 0.6),
        (SDXL, 4096, [1.164, 2.329, 0.572, 1.143], [5, 15], 35, 0.6),
    ],
)
def test_the_paper_preset_is_the_authors(
    native, pixels, hand_overs, late_steps, cfg_high, map_weight
):
    size = Size(pixels // 8, pixels // 8)
    stages = plan_cascade(size, native, EVERY_TIMESTEP, Recipe("paper")).stages
    levels = [level for a, b in pairwise(stages) for level in (a.sigmas[-2], b.sigmas[0])]
    assert levels == pytest.approx(hand_overs, abs=6e-4)
    assert [stage.steps for stage in stages[1:]] == late_steps
    assert stages[-1].guidance.high_weight(7.5) == cfg_high
    assert (stages[-1].map_weight, stages[-1].attention_window) == (map_weight, None)


@pytest.mark.parametrize(("side", "first_steps"), [(256, 40), (512, 30)])
def test_fifty_ddim_steps_give_the_authors_first_stage(side, first_steps):
    plan = plan_cascade(Size(side, side), SDXL, DDIM_50, Recipe("paper"))
    assert plan.stages[0].steps == first_steps


@pytest.mark.parametrize(
    ("target", "sizes"),
    [
        ((128, 128), [(128, 128)]),
        ((104, 152), [(104, 152)]),
        ((136, 136), [(136, 136)]),
        ((256, 256), [(128, 128), (256, 256)]),
        ((180, 320), [(96, 172), (180, 320)]),
        ((512, 512), [(128, 128), (256, 256), (512, 512)]),
    ],
)
def test_stage_sizes(target, sizes):
    assert [stage.size for stage in plan_cascade(Size(*target), SDXL, DDIM_50).stages] == sizes


@given(st.integers(64, 2048), st.integers(64, 2048), st.sampled_from([SD, SDXL]))
def test_any_target_is_reached_in_even_steps_from_the_native_area(height, width, native):
    stages = plan_cascade(Size(height, width), native, DDIM_50).stages
    assert stages[-1].size == (height, width)
    assert [stage.hands_over for stage in stages] == [True] * (len(stages) - 1) + [False]
    for before, stage in pairwise(stages):
        assert 1 < stage.guidance.scale < 2.5
        assert all(a <= b for a, b in zip(before.size, stage.size, strict=True))
    if len(stages) > 1:
        first = stages[0].size
        thin = max(height, width) > 3 * min(height, width)
        assert (min(first) if thin else math.sqrt(first.area)) == pytest.approx(
            native.pixels / 8, rel=0.15
        )
        assert first.width / first.height == pytest.approx(width / height, rel=0.2)


@pytest.mark.parametrize(("start", "sides"), [(5, [128, 256, 512]), (2, [256, 512]), (1, [512])])
def test_a_low_start_joins_the_cascade_later(start, sides):
    sigmas = [sigma for sigma in DDIM_50 if sigma < start]
    stages = plan_cascade(Size(512, 512), SDXL, sigmas, Recipe("paper")).stages
    assert [stage.size.width for stage in stages] == sides
    assert (stages[0].sigmas[0], stages[0].guidance, stages[0].index) == (sigmas[0], None, 0)


def test_leftover_noise_is_left_in_the_last_stage():
    sigmas = DDIM_50[:-6]
    assert plan_cascade(Size(256, 256), SDXL, sigmas).stages[-1].sigmas[-1] == sigmas[-1]
    with pytest.raises(ValueError, match="sigmas stop at"):
        plan_cascade(Size(256, 256), SDXL, DDIM_50[:10])


def test_overrides_win():
    recipe = Recipe("fast", 512, 3, (1.0, 0.5), (2,), 1, 9, 0, "bicubic", windowed=False)
    plan = plan_cascade(Size(256, 256), SDXL, DDIM_50, recipe)
    assert [(s.size.width, s.steps) for s in plan.stages[1:]] == [(128, 2), (256, 2)]
    assert [s.sigmas[0] for s in plan.stages[1:]] == pytest.approx([2**0.5, 0.5**0.5])
    assert plan.stages[-1].guidance.high_weight(2) == 9
    assert not any(s.records_maps or s.map_weight or s.attention_window for s in plan.stages)
    assert plan.upscale_method == "bicubic"


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"preset": "quick"}, "preset"),
        ({"gamma": math.nan}, "gamma"),
        ({"map_weight": 1.5}, "map_weight"),
        ({"late_steps": (0,)}, "late_steps"),
        ({"late_steps": (4, 4, 4)}, "late_steps has 3 values.*stages to 4"),
        ({"exit_sigmas": (math.inf,)}, "exit_sigmas"),
        ({"exit_sigmas": (5,), "gamma": 4}, "erases the image"),
        ({"exit_sigmas": (0.2, 3)}, "below its exit sigma"),
    ],
)
def test_a_bad_recipe_is_named(overrides, named):
    with pytest.raises(ValueError, match=named):
        plan_cascade(Size(512, 512), SDXL, DDIM_50, Recipe(**overrides))


def test_the_paper_preset_for_flow_is_the_authors_for_sd3():
    first, last = plan_cascade(Size(256, 256), FLOW, EULER_20, Recipe("paper")).stages
    assert (first.steps, last.steps, last.map_weight) == (20, 8, 0.5)
    assert (first.sigmas[-2], last.sigmas[0]) == pytest.approx((0.136, 0.183), abs=6e-4)


@pytest.mark.parametrize("exit_sigma", [0.9, 1, 1.16])
def test_a_flow_exit_near_or_past_1_is_named(exit_sigma):
    with pytest.raises(ValueError, match="sigmas run from 0 to 1"):
        plan_cascade(Size(256, 256), FLOW, EULER_20, Recipe(exit_sigmas=(exit_sigma,)))
