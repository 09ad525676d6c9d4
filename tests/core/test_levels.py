import math
from itertools import pairwise

import pytest
import torch
from comfy.model_sampling import ModelSamplingDiscrete
from hypothesis import given
from hypothesis import strategies as st

from frecas.frecas_core.levels import (
    TIMESTEP_SIGMAS,
    at_native_shift,
    cut,
    entry_sigma,
    late_sigmas,
)

levels = st.floats(0.03, 7)


def test_timestep_sigmas_are_comfyuis():
    torch.testing.assert_close(torch.tensor(TIMESTEP_SIGMAS), ModelSamplingDiscrete().sigmas)


@given(levels, st.floats(1, 4), st.floats(0, 4))
def test_entry_matches_the_papers_equation_on_alphas(exit_sigma, scale, gamma):
    alpha_l, shrink = 1 / (1 + exit_sigma**2), scale**-gamma
    alpha_f = shrink * alpha_l / (1 + (shrink - 1) * alpha_l)
    assert entry_sigma(exit_sigma, scale, gamma) == pytest.approx(math.sqrt(1 / alpha_f - 1))


@pytest.mark.parametrize(
    ("sigmas", "expected"),
    [
        ([14.6, 4.08, 1.61, 0.69, 0], (14.6, 4.08, 1.61, 0.69, 0)),
        ([14.6, 2, 0.7, 0.5, 0.1, 0], (14.6, 2, 0.7, 0.5, 0)),
        ([14.6, 0], (14.6, 0)),
    ],
)
def test_a_cut_schedule_keeps_its_own_levels(sigmas, expected):
    assert cut(sigmas, 0.572) == expected


@given(levels, st.integers(1, 400), st.sampled_from(["karras", "timesteps"]), st.floats(0, 1))
def test_late_sigmas_fall_from_entry_to_exit(entry, steps, spacing, share):
    exit_sigma = entry * share if entry * share > 0.03 else None
    sigmas = late_sigmas(entry, steps, spacing, exit_sigma)
    assert (sigmas[0], sigmas[-1]) == (entry, 0)
    assert all(a > b for a, b in pairwise(sigmas))
    assert len(sigmas) <= steps + 1
    if exit_sigma and steps > 1:
        assert sigmas[-2] == exit_sigma


def test_timestep_spacing_is_even_in_timesteps():
    timesteps = [
        TIMESTEP_SIGMAS.index(s) for s in late_sigmas(TIMESTEP_SIGMAS[400], 4, "timesteps")[:-1]
    ]
    assert timesteps == [400, 300, 200, 100]


flow_levels = st.floats(0.03, 0.85)


@given(flow_levels, st.floats(1, 4), st.floats(0, 4))
def test_a_flow_entry_divides_the_snr(exit_sigma, scale, gamma):
    snr_l, snr_f = (
        ((1 - sigma) / sigma) ** 2
        for sigma in (exit_sigma, entry_sigma(exit_sigma, scale, gamma, flow=True))
    )
    assert snr_f == pytest.approx(snr_l / scale**gamma)


@given(flow_levels, st.integers(2, 50), st.sampled_from(["karras", "timesteps"]), st.booleans())
def test_a_flow_stage_has_its_steps(entry, steps, spacing, hands_over):
    sigmas = late_sigmas(entry, steps, spacing, entry / 2 if hands_over else None, True, shift=3)
    assert (sigmas[0], len(sigmas), sigmas[-1]) == (entry, steps + 1, 0)
    assert all(a > b for a, b in pairwise(sigmas))
    assert sigmas[-2] == entry / 2 or not hands_over


def test_flow_timesteps_are_even_before_the_shift():
    sigmas = late_sigmas(0.75, 2, "timesteps", flow=True, shift=3)
    assert sigmas == pytest.approx((0.75, 0.5, 0))


@pytest.mark.parametrize(
    ("sigmas", "expected"),
    [
        ((1, 0.75, 0.5, 0.25, 0), None),
        ((1, 0.97, 0.91, 0.77, 0), None),
        ((0.99, 0.98, 0.96, 0.9, 0), None),
        ((1, 0.99, 0.96, 0.89, 0), (1, 0.9, 0.75, 0.5, 0)),
        ((1, 1, 1, 1, 0), (1, 0.9, 0.75, 0.5, 0)),
        ((1, 0.16, 0.01, 0.0003, 0), (1, 0.9, 0.75, 0.5, 0)),
    ],
)
def test_only_a_whole_schedule_that_cannot_suit_native_size_is_respaced(sigmas, expected):
    assert at_native_shift(sigmas, 3) == pytest.approx(expected or sigmas)
