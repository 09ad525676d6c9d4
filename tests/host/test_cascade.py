"""FreCaSSampler as a stand-in for KSampler."""

import comfy.lora
import comfy.model_management
import comfy.samplers
import pytest
import torch

from frecas.frecas_core import Recipe
from frecas.nodes.host.maps import MapExchange
from harness.calls import call, empty, run_node
from harness.networks import build_controlnet, random_prompt, tiny_model
from harness.spies import assert_near, distance, progress_hook, replace_network, sizes_in, watch


@pytest.fixture
def cascade(job, tiny_vae):
    return lambda **changes: call("FreCaSSampler", vae=tiny_vae, **job | changes)["samples"]


def stock(job, **changes):
    return call("KSampler", **job | changes)["samples"]


def some_image(height=16, width=16):
    return {"samples": torch.randn(1, 4, height, width, generator=torch.Generator().manual_seed(0))}


@pytest.mark.parametrize("family", ["SD1.5", "SD2.1", "SDXL"])
def test_every_family_grows_a_batch_of_odd_size(family, cascade):
    model = tiny_model(family)
    calls = watch(model)
    result = cascade(model=model, latent_image=empty(296, 200, batch=2))
    assert result.shape == (2, 4, 25, 37)
    assert result.isfinite().all()
    assert len(sizes_in(calls)) == 3


@pytest.mark.parametrize("sampler_name", ["euler_ancestral", "dpmpp_2m", "uni_pc", "ddim"])
@pytest.mark.parametrize("size", [(64, 64), (48, 80), (32, 32)])
def test_at_or_below_native_size_it_is_ksampler(sampler_name, size, cascade, job):
    changes = {"sampler_name": sampler_name, "latent_image": empty(*size, batch=2)}
    assert torch.equal(cascade(**changes), stock(job, **changes))


def test_at_native_size_denoise_masks_and_batch_indices_are_ksamplers(cascade, job):
    latent = some_image(8, 8) | {"noise_mask": torch.eye(64), "batch_index": [3]}
    changes = {"latent_image": latent, "denoise": 0.6}
    assert torch.equal(cascade(**changes), stock(job, **changes))


@pytest.mark.parametrize("sampler_name", comfy.samplers.KSampler.SAMPLERS)
def test_every_sampler_hands_over_a_clean_latent(sampler_name, job, tiny_vae, monkeypatch):
    model = replace_network(job["model"], lambda x, *_: torch.full_like(x, 0.5))
    decoded, decode = [], tiny_vae.decode
    monkeypatch.setattr(tiny_vae, "decode", lambda z: decoded.append(z) or decode(z))
    changes = {"model": model, "sampler_name": sampler_name}
    assert call("FreCaSSampler", vae=tiny_vae, **job | changes)["samples"].isfinite().all()
    assert_near(decoded[0], torch.full((1, 4, 8, 8), 0.5 / 0.18215))


@pytest.mark.parametrize("sampler_name", ["euler", "heun", "dpm_fast", "uni_pc", "seeds_3", "lcm"])
def test_maps_are_recorded_whenever_a_solver_calls_the_model(sampler_name, cascade, monkeypatch):
    counts, recorded = [], MapExchange.recorded
    monkeypatch.setattr(MapExchange, "recorded", lambda self: counts.append(len(recorded(self))))
    cascade(sampler_name=sampler_name, steps=12)
    assert counts == [2]


def test_a_few_step_model_keeps_its_timesteps_and_at_cfg_1_makes_one_pass(cascade, job):
    calls = watch(job["model"])
    changes = {"steps": 4, "cfg": 1.0, "sampler_name": "euler", "scheduler": "sgm_uniform"}
    stock(job, **changes)
    own = [c.sigma for c in calls]
    calls.clear()
    cascade(**changes)
    assert [c.sigma for c in calls if c.size == (8, 8)] == pytest.approx(own)
    assert {len(c.x) for c in calls} == {1}


def test_a_low_denoise_stays_at_full_size_like_ksampler(cascade, job):
    changes = {"latent_image": some_image(), "denoise": 0.3}
    assert torch.equal(cascade(recipe=Recipe("paper"), **changes), stock(job, **changes))


def test_a_high_denoise_starts_small_from_the_image(cascade, job):
    calls = watch(job["model"])
    cascade(latent_image=some_image(), denoise=0.8)
    from_image = calls[0]
    assert sizes_in(calls) == [(8, 8), (16, 16)]
    calls.clear()
    cascade(denoise=0.8)
    assert from_image.sigma == calls[0].sigma < 10
    assert not torch.equal(from_image.x, calls[0].x)


def test_denoise_0_changes_nothing(cascade):
    assert torch.equal(cascade(latent_image=some_image(), denoise=0), some_image()["samples"])


def test_a_noise_mask_keeps_what_is_outside_it(cascade):
    mask = torch.zeros(1, 256, 256)
    mask[:, :, 128:] = 1
    latent = some_image(32, 32) | {"noise_mask": mask}
    result, source = cascade(latent_image=latent), some_image(32, 32)["samples"]
    assert_near(result[..., :16], source[..., :16])
    assert distance(result[..., 16:], source[..., 16:]) > 0.5
    assert torch.equal(latent["samples"], source)


def test_an_inpainting_model_sees_the_users_image_in_the_last_stage(cascade):
    model = tiny_model(in_channels=9)
    calls = watch(model)
    cascade(model=model, latent_image=some_image() | {"noise_mask": torch.ones(1, 128, 128)})
    assert_near(calls[-1].concat[:1, 1:], some_image()["samples"] * 0.18215)


def test_an_image_of_a_batch_is_the_same_alone(cascade):
    both = cascade(latent_image=empty(128, 128, 2) | {"batch_index": [0, 1]})
    assert_near(cascade(latent_image=empty(128, 128) | {"batch_index": [1]}), both[1:], 1e-3)


@pytest.mark.parametrize("sampler_name", ["dpmpp_2m", "dpmpp_2m_sde", "euler_ancestral"])
def test_the_seed_decides_the_image(sampler_name, cascade):
    first, other, again = (
        cascade(sampler_name=sampler_name, seed=s) for s in (2**64 - 2, 1, 2**64 - 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("cancel_at", [None, 1, 4, 6])
def test_ksampler_is_unchanged_after_a_run_or_a_cancel(cancel_at, cascade, job):
    control, hint = (
        build_controlnet(job["model"]),
        torch.eye(128)[None, ..., None].repeat(1, 1, 1, 3),
    )
    prompts = {name: job[name] for name in ("positive", "negative")}
    job["positive"], job["negative"] = run_node(
        "ControlNetApplyAdvanced", control_net=control, image=hint, **prompts
    )
    before, options = stock(job), repr(job["model"].model_options)
    calls = []

    def cancel(apply_model, args):
        calls.append(args)
        comfy.model_management.interrupt_current_processing(len(calls) == cancel_at)
        return apply_model(args["input"], args["timestep"], **args["c"])

    cancelling = job["model"].clone()
    cancelling.set_model_unet_function_wrapper(cancel)
    if cancel_at:
        with pytest.raises(comfy.model_management.InterruptProcessingException):
            cascade(model=cancelling)
        assert len(calls) == cancel_at
    else:
        cascade()
    assert job["positive"][0][1]["control"].cond_hint is None
    assert repr(job["model"].model_options) == options
    assert torch.equal(stock(job), before)


def test_the_model_is_loaded_and_patched_once(cascade, model, monkeypatch):
    key, patches = "diffusion_model.out.2.bias", []
    model.add_patches({key: (torch.ones(4),)})
    calculate = comfy.lora.calculate_weight
    monkeypatch.setattr(
        comfy.lora, "calculate_weight", lambda *a, **k: patches.append(a[2]) or calculate(*a, **k)
    )
    cascade(latent_image=empty(256, 256))
    assert patches == [key]


def test_windowed_attention_takes_odd_sizes_and_sees_a_native_window(cascade, model):
    keys = set()

    def note(kernel, q, k, *args, **kwargs):
        keys.add(k.shape[1])
        return kernel(q, k, *args, **kwargs)

    model.model_options["transformer_options"]["optimized_attention_override"] = note
    assert cascade(latent_image=empty(152, 136)).isfinite().all()
    assert keys == {8 * 8, 4 * 4, 77}


def test_one_progress_bar_runs_from_start_to_end(cascade, job):
    calls, seen = watch(job["model"]), []
    with progress_hook(lambda value, total, *_, **__: seen.append((value, total))):
        cascade(latent_image=empty(256, 256))
    assert seen == sorted(seen)
    assert {total for _, total in seen} == {len(calls)}
    assert seen[-1][0] == len(calls)


def test_an_area_and_sdxls_target_size_follow_the_stage(cascade):
    model = tiny_model("SDXL")
    calls = watch(model)
    prompt = random_prompt(model, 3)
    area = call("ConditioningSetArea", conditioning=prompt, width=64, height=128, x=64, y=0)
    whole = [[prompt[0][0], prompt[0][1] | {"target_width": 128, "target_height": 128}]]
    cascade(model=model, positive=whole + area)
    assert set(sizes_in(calls)) == {(8, 8), (8, 4), (16, 16), (16, 8)}
    for size in (8, 16):
        adm = next(c.adm for c in calls if c.size == (size, size))
        assert torch.equal(adm[0, -512:], adm[1, -512:])  # the negative has the stage's own size
