"""The cascade and the upscaler on each family."""

import math
from dataclasses import replace

import pytest
import torch

from frecas.frecas_core import Recipe
from harness.bench import SHORT, every_family
from harness.calls import call, empty, run_node
from harness.flow_networks import (
    flow_prompt,
)
from harness.spies import assert_near, distance, replace_network, sizes_in, watch


@every_family
def test_a_batch_of_odd_size_grows_twice_and_decodes(bench):
    calls = watch(bench.model)
    result = bench.cascade(latent_image=bench.latent(17, 25, batch=2))
    assert result.shape == bench.latent(17, 25, batch=2)["samples"].shape
    assert result.isfinite().all()
    assert len(sizes_in(calls)) == 3
    images = call("MultiDiffusionDecode", samples={"samples": result}, vae=bench.vae)
    assert_near(images, call("VAEDecode", samples={"samples": result}, vae=bench.vae))


@every_family
def test_at_native_size_it_is_ksampler(bench):
    latent = empty(64, 64, batch=2)
    assert torch.equal(
        bench.cascade(latent_image=latent), bench.sample("KSampler", latent_image=latent)
    )


@every_family
def test_an_image_of_a_batch_is_the_same_alone(bench):
    both = bench.cascade(latent_image=bench.latent(16, 16, batch=2) | {"batch_index": [0, 1]})
    alone = bench.cascade(latent_image=bench.latent(16, 16) | {"batch_index": [1]})
    assert_near(alone, both[1:], 1e-3)


@every_family
def test_a_stage_starts_from_the_enlarged_prediction_at_the_matched_level(bench):
    model = replace_network(bench.model, lambda x, *_: seen.append(x) or torch.full_like(x, 0.5))
    seen, space = [], bench.model.model.latent_format
    bench.cascade(model=model, cfg=1.0, recipe=Recipe(exit_sigmas=(0.2,), gamma=2, late_steps=(1,)))
    clean = {"samples": space.process_out(bench.latent(8, 8)["samples"] + 0.5)}
    image = call("VAEDecode", samples=clean, vae=bench.vae)
    large = call("ImageScaleBy", image=image, upscale_method="bilinear", scale_by=2)
    enlarged = space.process_in(call("VAEEncode", pixels=large, vae=bench.vae)["samples"])
    noise = torch.randn(enlarged.shape, generator=torch.Generator().manual_seed(8))
    assert_near(seen[-1], enlarged.lerp(noise, 1 / 3))  # noise over signal goes from 1/4 to 1/2


@every_family
def test_each_image_keeps_what_is_outside_its_own_mask(bench):
    mask = torch.zeros(2, 1, 16, 16)
    mask[0, ..., 8:] = mask[1, ..., :8] = 1
    source = bench.latent(16, 16, batch=2, seed=3)
    result = bench.cascade(latent_image=source | {"noise_mask": mask})
    for index, kept in enumerate((slice(8), slice(8, 16))):
        assert_near(result[index, ..., kept], source["samples"][index, ..., kept])
    assert distance(result, source["samples"]) > 0.5


@every_family
@pytest.mark.parametrize("renoised", [False, True])
def test_two_stages_by_hand(renoised, bench):
    given = {name: bench.job[name] for name in ("model", "positive", "negative")}
    sigmas = call("BasicScheduler", model=bench.model, scheduler="simple", steps=3)
    exit_sigma = float(sigmas[2])
    expected = bench.cascade(recipe=Recipe("fast", None, None, (exit_sigma,), (2,), 1, 20, 0.6))

    def sample(guider, noise, levels, latent):
        inputs = {"guider": guider, "noise": noise, "sigmas": levels, "latent_image": latent}
        solver = call("KSamplerSelect", sampler_name="euler")
        return call("SamplerCustomAdvanced", sampler=solver, **inputs)

    plain, no_noise = call("CFGGuider", cfg=3, **given), call("DisableNoise")
    at_exit = sample(plain, call("RandomNoise", noise_seed=7), sigmas[:3], bench.latent(8, 8))
    grown, late_sigmas, noisy = run_node(
        "FreCaSTransition",
        latent=sample(plain, no_noise, sigmas[2:], at_exit),
        **{"model": bench.model, "vae": bench.vae, "sigma": exit_sigma},
        **{"gamma": 1, "steps": 2, "seed": 8},
    )
    reusing = call(
        "FreCaSAttentionReuse", latent=at_exit, sigma=exit_sigma, add_noise=False, **given
    )
    guider = call("FreCaSGuider", cfg_low=3, cfg_high=20, **given | {"model": reusing})
    noise = no_noise if renoised else call("RandomNoise", noise_seed=8)
    result = sample(guider, noise, late_sigmas, noisy if renoised else grown)
    assert_near(result["samples"], expected, 1e-3)


@every_family
def test_maps_and_windows_each_change_the_last_stage(bench):
    default = bench.cascade()
    for change in ({"map_weight": 0}, {"windowed": False}):
        assert distance(bench.cascade(recipe=replace(SHORT, **change)), default) > 1e-3


@every_family
def test_at_cfg_1_there_is_one_pass(bench):
    calls = watch(bench.model)
    bench.cascade(cfg=1.0)
    assert {len(one.x) for one in calls} == {1}
    assert len({one.sigma for one in calls}) == len(calls)


@pytest.mark.parametrize("family", ["Flux", "Flux 2"])
@pytest.mark.parametrize(
    ("cfg", "cfg_high", "late"), [(1, None, 2.62), (1, 1, 2), (1, 69, 3.43), (3, None, 2)]
)
def test_the_detail_control_raises_embedded_guidance_at_cfg_1(cfg, cfg_high, late, bench):
    seen = set()

    def note(_, inputs, named):
        seen.add((len(inputs[0]), inputs[0].shape[-1], round(float(named["guidance"][0]), 2)))

    bench.model.model.diffusion_model.register_forward_pre_hook(note, with_kwargs=True)
    prompts = {name: flow_prompt(1, guidance=2.0) for name in ("positive", "negative")}
    bench.cascade(cfg=cfg, recipe=replace(SHORT, cfg_high=cfg_high), **prompts)
    passes = 1 if cfg == 1 else 2
    assert seen == {(passes, 8, 2), (passes, 16, late)}


@pytest.mark.parametrize("family", ["Flux"])
def test_a_basic_guider_with_a_shift_for_the_target_is_the_same_cascade(bench):
    for_target = call("ModelSamplingFlux", model=bench.model, width=4096, height=4096)
    result = call(
        "FreCaSSamplerCustom",
        noise=call("RandomNoise", noise_seed=7),
        guider=call("BasicGuider", model=for_target, conditioning=bench.job["positive"]),
        sampler=call("KSamplerSelect", sampler_name="euler"),
        sigmas=call("BasicScheduler", model=for_target, scheduler="simple", steps=4),
        **{"latent_image": bench.latent(16, 16), "vae": bench.vae, "recipe": SHORT},
    )
    assert_near(result["samples"], bench.cascade(cfg=1.0, steps=4), 0.05)


@every_family
def test_the_upscaler_keeps_the_images_of_a_batch_apart(bench):
    images = bench.image(9, 7, batch=2)[:, 3:]
    given = {name: bench.job[name] for name in ("model", "positive", "negative", "cfg")}
    given |= {"vae": bench.vae, "recipe": SHORT}
    calls, both = watch(bench.model), call("FreCaSUpscale", image=images, **given)
    assert both.shape == (2, 2 * images.shape[1], 2 * images.shape[2], 3)
    assert max(one.sigma for one in calls) < 0.5
    assert_near(call("FreCaSUpscale", image=images[:1], **given), both[:1], 1e-2)
    assert distance(call("FreCaSUpscale", image=images[:1], seed=1, **given), both[:1]) > 1e-2


@every_family
def test_a_stage_in_tiles_keeps_to_their_size(bench):
    calls, recipe = watch(bench.model), replace(SHORT, tile_pixels=12 * bench.cell)
    assert bench.cascade(cfg=1.0, recipe=recipe).isfinite().all()
    assert 8**2 < max(math.prod(one.size) for one in calls) <= 12**2


@pytest.mark.parametrize("family", ["SD3"])
def test_past_its_position_table_sd3_runs_in_tiles(bench):
    calls, wide = watch(bench.model), {"latent_image": bench.latent(24, 48), "cfg": 1.0}
    with pytest.raises(AssertionError):
        bench.sample("KSampler", **wide)
    calls.clear()
    assert bench.cascade(**wide).isfinite().all()
    assert max(one.size[1] for one in calls) <= 40
