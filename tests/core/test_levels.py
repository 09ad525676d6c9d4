import math
from itertools import pairwise

import pytest
import torch
from comfy.model_sampling import ModelSamplingDiscrete
from hypothesis import given
from hypothesis import strategies as st

from frecas.frecas_core.levels import TIMESTEP_SIGMAS, cut, entry_sigma, late_sigmas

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
