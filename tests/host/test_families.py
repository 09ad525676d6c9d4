"""Every transformer family goes through the same tests."""

import copy
import logging
import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import avg_pool2d

from frecas.frecas_core import Recipe
from frecas.frecas_core.levels import shifted
from frecas.nodes.host.families import NATIVE_SIZE_OPTION, native_of
from harness.calls import call, empty, predict, run_node
from harness.flow_networks import (
    FAMILIES,
    OUTSIDER,
    PATCHED,
    SPECS,
    control_patch,
    flow_controlnet,
    flow_latent,
    flow_prompt,
    tiny_transformer,
    tiny_vae_for,
)
from harness.spies import assert_near, distance, replace_network, sizes_in, watch

every_family = pytest.mark.parametrize("family", FAMILIES)
editing = pytest.mark.parametrize("family", ["Flux", "Flux 2", "Qwen-Image"])
SHORT = Recipe(late_steps=(2,), map_weight=0.5)


class Bench:
    """One family's model and VAE. Sizes are in cells, of which the native side has 8."""

    def __init__(self, family):
        self.family, self.cell = family, SPECS[family].cell
        self.model, self.vae = tiny_transformer(family), tiny_vae_for(family)
        self.job = {
            "model": self.model,
            "positive": flow_prompt(1),
            "negative": flow_prompt(2),
            "latent_image": self.latent(16, 16),
            "seed": 7,
            "steps": 3,
            "cfg": 3.0,
            "sampler_name": "euler",
            "scheduler": "simple",
        }

    def latent(self, *shape, **given):
        return flow_latent(self.family, *shape, **given)

    def image(self, height, width, batch=1):
        shape = (batch, height * self.cell, width * self.cell, 3)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0))

    def sample(self, node_id, **changes):
        return call(node_id, **self.job | changes)["samples"]

    def cascade(self, **changes):
        return self.sample("FreCaSSampler", **{"vae": self.vae, "recipe": SHORT} | changes)

    def tiled(self, model=None):
        """Flat tiles that barely overlap: on 8 by 15 cells, at columns 0 and 7."""
        given = {"overlap": self.cell, "mode": "paper"}
        return call("MultiDiffusionTiles", model=model or self.model, **given)

    def predict(self, latent, **changes):
        job = self.job | changes
        guider = call("CFGGuider", **{k: job[k] for k in ("model", "positive", "negative", "cfg")})
        return predict(guider, {"samples": latent}, 0.6)

    def check_tiles(self, inputs_for):
        """Outside their overlap, tiles are separate runs. `inputs_for` takes a slice of columns."""
        latent = self.latent(8, 15, batch=2, seed=3)["samples"]
        whole = inputs_for(slice(0, 15))
        fused = self.predict(latent, **whole | {"model": self.tiled(whole.get("model"))})
        for tile, own in ((slice(0, 8), slice(0, 7)), (slice(7, 15), slice(1, 8))):
            alone = self.predict(latent[..., tile], **inputs_for(tile))
            assert_near(fused[..., tile][..., own], alone[..., own], 1e-3)
        return fused


@pytest.fixture
def bench(family):
    return Bench(family)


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
def test_tiles_are_separate_runs(bench):
    bench.check_tiles(lambda _: {})


@every_family
def test_masked_and_area_prompts_follow_tiles(bench):
    mask = torch.zeros(1, 8, 15)
    mask[..., 2:11] = 1

    def inputs_for(columns):
        masked = call("ConditioningSetMask", conditioning=flow_prompt(3), mask=mask[..., columns])
        return {"positive": flow_prompt(1) + masked}

    bench.check_tiles(inputs_for)
    calls = watch(bench.model)
    area = flow_prompt(3, area=(8, 8, 0, 8))
    assert bench.cascade(model=bench.tiled(), positive=flow_prompt(1) + area).isfinite().all()
    assert max(max(one.size) for one in calls) == 8


@every_family
def test_a_wrapped_panorama_of_odd_size(bench):
    latent = bench.latent(9, 21, batch=2)
    result = call("MultiDiffusionTiledSampler", **bench.job | {"latent_image": latent, "wrap": "x"})
    images = call("MultiDiffusionDecode", samples=result, vae=bench.vae)
    assert images.shape == bench.image(9, 21, batch=2).shape
    assert images.isfinite().all()


@editing
def test_references_of_the_canvas_size_follow_tiles_and_others_stay_whole(bench):
    canvas, other = (bench.latent(*size, seed=4)["samples"] for size in ((8, 15), (6, 4)))

    def inputs_for(columns):
        return {"positive": flow_prompt(1, reference_latents=[canvas[..., columns], other])}

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01


@pytest.mark.parametrize("family", ["Flux"])
def test_flux_fills_image_and_mask_follow_tiles_and_stages(bench):
    bench.model = bench.job["model"] = tiny_transformer("Flux", in_channels=96)
    image, mask = bench.latent(8, 15, seed=4)["samples"], torch.zeros(1, 1, 64, 120)
    mask[..., 16:88] = 1

    def inputs_for(columns):
        own_mask = mask[..., columns.start * 8 : columns.stop * 8]
        shown = {"concat_latent_image": image[..., columns], "concat_mask": own_mask}
        return {"positive": flow_prompt(1, **shown)}

    bench.check_tiles(inputs_for)
    assert distance(bench.cascade(**inputs_for(slice(0, 15))), bench.cascade()) > 0.01


@editing
def test_references_of_the_targets_size_follow_the_stage(bench):
    calls = watch(bench.model)
    references = [bench.latent(*size, seed=4)["samples"] for size in ((16, 16), (6, 4))]
    assert (
        bench.cascade(cfg=1.0, positive=flow_prompt(1, reference_latents=references))
        .isfinite()
        .all()
    )
    assert {one.references for one in calls} == {((8, 8), (6, 4)), ((16, 16), (6, 4))}


@pytest.fixture
def local_vae(bench):
    """Each cell depends on its own pixels alone, so a crop's latent is the latent's crop."""
    vae = copy.copy(bench.vae)

    def encode_cells(pixels):
        cells = avg_pool2d(pixels.movedim(-1, 1), bench.cell).repeat(1, 6, 1, 1)[:, :16]
        vae.encoded += 1
        return (8 * cells).unflatten(1, (16, *SPECS[bench.family].frames))

    vae.encode, vae.encoded = encode_cells, 0
    return vae


def columns_of(image, columns):
    return image[:, :, columns.start * 8 : columns.stop * 8]


@pytest.mark.parametrize("family", ["SD3", "Flux", "Qwen-Image"])
def test_a_controlnet_follows_tiles_and_stages(family, bench, local_vae):
    control, hint = flow_controlnet(family, bench.model), bench.image(8, 15)

    def inputs_for(columns):
        given = {name: bench.job[name] for name in ("positive", "negative")}
        shown = {"control_net": control, "image": columns_of(hint, columns), "vae": local_vae}
        return dict(zip(given, run_node("ControlNetApplyAdvanced", **given, **shown), strict=True))

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01
    assert distance(bench.cascade(**inputs_for(slice(0, 15))), bench.cascade()) > 0.01
    local_vae.encoded = 0
    bench.sample("KSampler", model=bench.tiled(), **inputs_for(slice(0, 15)))
    assert local_vae.encoded == 1


@pytest.mark.parametrize("family", PATCHED)
def test_a_control_patch_follows_tiles_and_stages(family, bench, local_vae):
    given = {"model": bench.model, "model_patch": control_patch(family), "vae": local_vae}

    def inputs_for(columns):
        image = columns_of(bench.image(8, 15), columns)
        return {"model": call("QwenImageDiffsynthControlnet", image=image, **given)}

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01
    controlled = inputs_for(slice(0, 15))["model"]
    assert distance(bench.cascade(model=controlled), bench.cascade()) > 0.01
    local_vae.encoded, odd = 0, {"tile_width": 72, "tile_height": 72}
    bench.sample("MultiDiffusionTiledSampler", model=controlled, **odd)
    assert local_vae.encoded == 1


def with_left_region(bench, prompt, **given):
    mask = torch.zeros(1, 16, 16)
    mask[..., :8] = 1
    regions = call("MultiDiffusionRegion", conditioning=prompt, mask=mask)
    given = {"model": bench.model, "regions": regions, "vae": bench.vae} | given
    return call("MultiDiffusionApplyRegions", **given)


@every_family
def test_a_region_gets_its_own_prompts_prediction(bench):
    latent = bench.latent(16, 16, batch=2, seed=3)["samples"]
    fused = bench.predict(latent, model=with_left_region(bench, flow_prompt(3, 5), bootstrap=0))
    own = bench.predict(latent, positive=flow_prompt(3, 5))
    assert_near(fused[..., :8], own[..., :8], 1e-3)
    assert_near(fused[..., 8:], bench.predict(latent)[..., 8:], 1e-3)


@every_family
def test_bootstrapped_regions_run_in_tiles_and_in_the_cascade(bench):
    batch = {"latent_image": bench.latent(16, 16, batch=2)}
    tiled = with_left_region(bench, flow_prompt(3), model=bench.tiled())
    assert bench.sample("KSampler", model=tiled, steps=2, **batch).isfinite().all()
    with_bootstrap, without = (
        bench.cascade(model=with_left_region(bench, flow_prompt(3), bootstrap=share), **batch)
        for share in (0.3, 0)
    )
    assert 1e-4 < distance(with_bootstrap, without) < 2


@pytest.mark.parametrize("family", ["Flux"])
def test_a_region_inherits_the_guidance_and_the_references(bench):
    calls = watch(model := with_left_region(bench, flow_prompt(3, 5)))
    reference = bench.latent(6, 4, seed=4)["samples"]
    positive = flow_prompt(1, guidance=2.0, reference_latents=[reference])
    bench.sample("KSampler", model=model, positive=positive, cfg=1.0)
    seen = {(one.context.shape[1], one.guidance, one.references) for one in calls}
    assert seen == {(tokens, 2, ((6, 4),)) for tokens in (5, 7)}


@pytest.mark.parametrize("family", [OUTSIDER])
def test_a_model_outside_the_table_needs_its_size_and_says_what_is_off(bench, caplog):
    del bench.model.model_options[NATIVE_SIZE_OPTION]
    with pytest.raises(ValueError, match="native_size is needed"):
        bench.cascade()
    with pytest.raises(ValueError, match="tile_width and tile_height are needed"):
        bench.tiled()
    calls = watch(bench.model)
    with caplog.at_level(logging.WARNING):
        result = bench.cascade(recipe=Recipe(native_pixels=64))
    assert sizes_in(calls) == [(8, 8), (16, 16)]
    assert caplog.text.count("map reuse and windowed attention are off") == 1
    assert distance(bench.cascade(recipe=Recipe(native_pixels=64, cfg_high=3)), result) > 0.01
    calls.clear()
    bench.sample("MultiDiffusionTiledSampler", tile_width=64, tile_height=64)
    assert sizes_in(calls) == [(8, 8)]


@pytest.mark.parametrize(
    ("family", "pixels", "cell", "max_side"),
    [
        ("SD3", 1024, 8, 40),
        ("Flux", 1024, 8, None),
        ("Flux 2", 1024, 16, None),
        ("Qwen-Image", 1328, 8, None),
        ("Z-Image", 1024, 8, None),
        ("Wan", 960, 8, None),
    ],
)
def test_the_table(bench, pixels, cell, max_side):
    del bench.model.model_options[NATIVE_SIZE_OPTION]
    native = native_of(bench.model)
    assert (native.flow, native.pixels, native.cell) == (True, pixels, cell)
    assert native.max_side == max_side
    assert shifted(0.5, native.shift) == pytest.approx(
        bench.model.model.model_sampling.percent_to_sigma(0.5), abs=1e-3
    )


@pytest.mark.parametrize("family", ["Wan"])
@pytest.mark.parametrize(
    "latent",
    [
        {"samples": torch.zeros(1, 16, 3, 16, 16)},
        {"samples": torch.zeros(1, 64, 100), "type": "audio"},
        {"samples": torch.zeros(1, 8, 16, 100), "type": "audio"},
    ],
)
def test_video_and_audio_are_refused(latent, bench):
    calls = watch(bench.model)
    with pytest.raises(ValueError, match=r"latent_image .* video or audio"):
        bench.cascade(latent_image=latent)
    with pytest.raises(ValueError, match=r"latent_image .* video or audio"):
        bench.sample("MultiDiffusionTiledSampler", latent_image=latent)
    assert not calls


@pytest.mark.parametrize("family", ["Wan"])
def test_the_model_patches_refuse_video_under_any_sampler(bench):
    video = {"samples": torch.zeros(1, 16, 3, 16, 16)}
    for model in (bench.tiled(), with_left_region(bench, flow_prompt(3))):
        with pytest.raises(ValueError, match="video or audio"):
            bench.sample("KSampler", model=model, latent_image=video)


@pytest.mark.parametrize("family", ["SD3"])
def test_a_tile_past_the_position_table_is_refused(bench):
    with pytest.raises(ValueError, match=r"tile_width is 328.* to 320"):
        call("MultiDiffusionTiles", model=bench.model, tile_width=328)


@pytest.mark.parametrize("family", ["Flux"])
def test_a_style_bias_that_cannot_follow_tiles_is_refused(bench):
    biased = flow_prompt(1, attention_mask=torch.zeros(1, 8, 8), attention_mask_img_shape=(1, 1))
    with pytest.raises(ValueError, match="attn_bias cannot follow tiles"):
        bench.sample("KSampler", model=bench.tiled(), positive=biased)
    assert_near(bench.cascade(positive=biased), bench.cascade(), 1e-3)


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


@pytest.mark.parametrize("node_id", ["FreCaSSampler", "MultiDiffusionTiledSampler"])
def test_the_widgets_defaults_give_a_distilled_flow_model_its_own_settings(node_id):
    bench = Bench("Flux")
    given = {"vae": bench.vae, "recipe": SHORT} if node_id == "FreCaSSampler" else {}
    by_default = bench.sample(node_id, cfg=7.5, scheduler="karras", **given)
    assert torch.equal(by_default, bench.sample(node_id, cfg=1.0, **given))
    assert not torch.equal(by_default, bench.sample(node_id, cfg=7.4, **given))
