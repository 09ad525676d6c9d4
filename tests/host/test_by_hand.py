"""Stages wired from the parts give what the one-node sampler gives."""

import pytest
import torch

from frecas.frecas_core import Recipe
from harness.calls import call, empty, run_node
from harness.networks import tiny_model
from harness.spies import assert_near, distance


@pytest.mark.parametrize("family", ["SD1.5", "SD2.1", "SDXL"])
@pytest.mark.parametrize("renoised", [False, True])
@pytest.mark.parametrize(
    ("preset", "spacing", "attention", "peaks"),
    [("fast", "karras", "windowed", "capped"), ("paper", "timesteps", "full", "free")],
)
def test_two_stages_by_hand(family, renoised, preset, spacing, attention, peaks, job, tiny_vae):
    model = tiny_model(family)
    given = {"model": model, "positive": job["positive"], "negative": job["negative"]}
    sigmas = call("BasicScheduler", model=model, scheduler="karras", steps=6)
    exit_sigma = float(sigmas[3])
    recipe = Recipe(preset, None, None, (exit_sigma,), (4,), 1.5, 20, 0.6)
    expected = call("FreCaSSampler", vae=tiny_vae, recipe=recipe, **job | given)

    def sample(guider, noise, levels, latent):
        sampler = call("KSamplerSelect", sampler_name="dpmpp_2m")
        inputs = {"guider": guider, "noise": noise, "sigmas": levels, "latent_image": latent}
        return call("SamplerCustomAdvanced", sampler=sampler, **inputs)

    plain, no_noise = call("CFGGuider", cfg=3, **given), call("DisableNoise")
    at_exit = sample(plain, call("RandomNoise", noise_seed=7), sigmas[:4], empty(64, 64))
    clean = sample(plain, no_noise, torch.tensor([exit_sigma, 0]), at_exit)
    grown, late_sigmas, noisy = run_node(
        "FreCaSTransition",
        **{"model": model, "vae": tiny_vae, "latent": clean, "sigma": exit_sigma},
        **{"steps": 4, "spacing": spacing, "seed": 8},
    )
    reusing = call(
        "FreCaSAttentionReuse",
        **given | {"latent": at_exit, "sigma": exit_sigma},
        **{"add_noise": False, "self_attention": attention},
    )
    weights = {"cfg_low": 3, "cfg_high": 20, "guidance_peaks": peaks}
    guider = call("FreCaSGuider", **given | weights | {"model": reusing})
    noise = no_noise if renoised else call("RandomNoise", noise_seed=8)
    result = sample(guider, noise, late_sigmas, noisy if renoised else grown)
    assert_near(result["samples"], expected["samples"])


@pytest.mark.parametrize(
    ("preset", "own", "other"), [("fast", "capped", "free"), ("paper", "free", "capped")]
)
def test_a_recipe_overrides_its_presets_guidance_peaks(preset, own, other, job, tiny_vae):
    def result(peaks):
        recipe = call("FreCaSRecipe", preset=preset, guidance_peaks=peaks)
        return call("FreCaSSampler", vae=tiny_vae, recipe=recipe, **job)["samples"]

    assert torch.equal(result("preset"), result(own))
    assert distance(result(other), result(own)) > 1e-3


def test_the_custom_sampler_is_the_same_cascade(job, tiny_vae):
    output, denoised = run_node(
        "FreCaSSamplerCustom",
        noise=call("RandomNoise", noise_seed=7),
        guider=call("CFGGuider", **{k: job[k] for k in ("model", "positive", "negative", "cfg")}),
        sampler=call("KSamplerSelect", sampler_name="dpmpp_2m"),
        sigmas=call("BasicScheduler", model=job["model"], scheduler="karras", steps=6),
        latent_image=job["latent_image"],
        vae=tiny_vae,
    )
    assert torch.equal(output["samples"], call("FreCaSSampler", vae=tiny_vae, **job)["samples"])
    assert_near(denoised["samples"], output["samples"])


@pytest.mark.parametrize(
    ("width", "height", "cells"), [(0, 0, (16, 24)), (144, 0, (12, 18)), (200, 104, (13, 25))]
)
def test_a_transitions_size(width, height, cells, model, tiny_vae):
    given = {"model": model, "vae": tiny_vae, "latent": empty(96, 64, 2)}
    grown = call("FreCaSTransition", width=width, height=height, **given)
    assert grown["samples"].shape == (2, 4, *cells)
