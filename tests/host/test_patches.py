"""FA-CFG and map reuse inside ComfyUI, alone and beside other patches."""

import comfy.sd
import pytest
import torch
from comfy.ldm.modules.attention import CrossAttention, optimized_attention

from frecas.frecas_core import Recipe
from harness import naive
from harness.calls import call, empty, predict, run_node
from harness.networks import build_controlnet, random_prompt
from harness.spies import assert_near, distance, run_apart, sizes_in, watch

BLOCKS = [(part, index) for part in ("input", "middle", "output") for index in range(4)]


def noisy(height, width, batch=2):
    generator = torch.Generator().manual_seed(height)
    return {"samples": 5 * torch.randn(batch, 4, height, width, generator=generator)}


def predict_alone(model, prompt, latent, sigma=0.8):
    return predict(call("BasicGuider", model=model, conditioning=prompt), latent, sigma)


def with_cross_attention(model, patch):
    model = model.clone()
    for block in BLOCKS:
        model.set_model_attn2_replace(patch, *block)
    return model


def naive_reuse(model, prompt, small, large, weight, extra=lambda q: 0):
    """One prompt's prediction for `large`, with Eq. 4 written out in every block."""
    planes = []

    def record(q, k, v, block):
        maps = naive.head_maps(q, k, block["n_heads"])
        plane = naive.as_planes(maps.mean(1), *block["activations_shape"][2:])
        planes.append(naive.bilinear(plane, *small["samples"].shape[2:]))
        return naive.apply_maps(maps, v) + extra(q)

    def reuse(q, k, v, block):
        stored, grid = sum(planes) / len(planes), block["activations_shape"][2:]
        return naive.reused(q, k, v, block["n_heads"], stored, grid, weight) + extra(q)

    predict_alone(with_cross_attention(model, record), prompt, small, 0.572)
    return predict_alone(with_cross_attention(model, reuse), prompt, large)


def reusing(model, positive, negative, small):
    given = {"positive": positive, "negative": negative, "latent": small, "add_noise": False}
    return call("FreCaSAttentionReuse", model=model, self_attention="full", **given)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("tokens", [(77, 77), (231, 154), (385, 77)])
def test_map_reuse_is_the_materialised_equation(apart, tokens, model, monkeypatch):
    positive, negative = (random_prompt(model, seed, n) for seed, n in enumerate(tokens))
    small, large = noisy(6, 10), noisy(12, 20)
    patched = reusing(model, positive, negative, small)
    if apart:
        run_apart(model, monkeypatch)
    guider = call("CFGGuider", model=patched, positive=positive, negative=negative, cfg=3)
    cond, uncond = (naive_reuse(model, p, small, large, 0.6) for p in (positive, negative))
    assert_near(predict(guider, large), uncond + 3 * (cond - uncond))
    assert distance(predict_alone(model, positive, large), cond) > 0.005


def test_an_area_reuses_the_map_of_its_own_place(model):
    prompt, small, large = random_prompt(model, 1), noisy(8, 16), noisy(16, 32)
    area = [[prompt[0][0], {"area": ("percentage", 1, 0.5, 0, 0.5)}]]
    patched = reusing(model, area, random_prompt(model, 2), small)
    halves = ({"samples": latent["samples"].chunk(2, -1)[1]} for latent in (small, large))
    expected = naive_reuse(model, prompt, *halves, 0.6)
    ours, plain = (predict_alone(m, area, large)[..., 16:] for m in (patched, model))
    assert distance(ours, expected) < distance(plain, expected) / 5  # the map fades at its edge


def test_another_packs_attention_patch_still_adds_its_term(model):
    def adapter(q, k, v, block):
        return optimized_attention(q, k, v, block["n_heads"]) + q.sin()

    prompt, small, large = random_prompt(model, 1), noisy(6, 10), noisy(12, 20)
    patched = reusing(with_cross_attention(model, adapter), prompt, prompt, small)
    expected = naive_reuse(model, prompt, small, large, 0.6, torch.sin)
    assert_near(predict_alone(patched, prompt, large), expected)


def test_pags_perturbed_pass_is_not_recorded(model):
    prompt, small, large = random_prompt(model, 1), noisy(6, 10), noisy(12, 20)
    patched = reusing(call("PerturbedAttentionGuidance", model=model), prompt, prompt, small)
    del patched.model_options["sampler_post_cfg_function"]
    assert_near(
        predict_alone(patched, prompt, large), naive_reuse(model, prompt, small, large, 0.6)
    )


def test_map_reuse_goes_through_comfyuis_kernel(model):
    prompt, lengths = random_prompt(model, 1), []
    patched = reusing(model, prompt, prompt, noisy(6, 10))
    patched.model_options["transformer_options"]["optimized_attention_override"] = (
        lambda kernel, q, k, *args, **kwargs: (
            lengths.append(k.shape[1]) or kernel(q, k, *args, **kwargs)
        )
    )
    predict_alone(patched, prompt, noisy(12, 20))
    layers = sum(isinstance(module, CrossAttention) for module in model.model.modules())
    assert (len(lengths), lengths.count(77)) == (layers, layers // 2)


@pytest.mark.parametrize("cfg_low", [1, 4])
def test_the_guider_is_the_naive_equation(cfg_low, job):
    prompts, latent = {name: job[name] for name in ("positive", "negative")}, noisy(12, 20)
    cond, uncond = (predict_alone(job["model"], p, latent) for p in prompts.values())
    guider = call("FreCaSGuider", model=job["model"], cfg_low=cfg_low, cfg_high=20, **prompts)
    assert_near(predict(guider, latent), naive.fa_cfg(cond, uncond, cfg_low, 20, (6, 10)))
    assert "sampler_cfg_function" not in job["model"].model_options


def test_rescale_cfg_rescales_the_whole_guidance_to_the_true_cond(job):
    prompts, latent = {name: job[name] for name in ("positive", "negative")}, noisy(12, 20, 1)
    cond, uncond = (predict_alone(job["model"], p, latent) for p in prompts.values())
    rescaling = call("RescaleCFG", model=job["model"], multiplier=1.0)
    guider = call("FreCaSGuider", model=rescaling, cfg_low=4, cfg_high=20, **prompts)
    skipped = latent["samples"] / (1 + 0.8**2)  # less this, a prediction is a multiple of v
    guided = naive.fa_cfg(cond, uncond, 4, 20, (6, 10)) - skipped
    assert_near(
        predict(guider, latent) - skipped, guided * (cond - skipped).std() / guided.std(), 1e-3
    )


def test_pag_adds_what_it_adds_without_fa_cfg(job):
    prompts, latent = {name: job[name] for name in ("positive", "negative")}, noisy(12, 20)
    models = job["model"], call("PerturbedAttentionGuidance", model=job["model"])
    ours = [predict(call("FreCaSGuider", model=m, **prompts), latent) for m in models]
    stock = [predict(call("CFGGuider", model=m, **prompts), latent) for m in models]
    assert_near(ours[1] - ours[0], stock[1] - stock[0], 1e-3)


def test_a_guider_without_a_negative_gets_no_fa_cfg(job, tiny_vae):
    def run(cfg_high):
        return call(
            "FreCaSSamplerCustom",
            noise=call("RandomNoise"),
            guider=call("BasicGuider", model=job["model"], conditioning=job["positive"]),
            sampler=call("KSamplerSelect"),
            sigmas=call("BasicScheduler", model=job["model"], steps=4),
            latent_image=job["latent_image"],
            vae=tiny_vae,
            recipe=Recipe(cfg_high=cfg_high),
        )["samples"]

    assert torch.equal(run(1), run(35))


def test_a_lora_acts_as_its_merged_weights_do(job, tiny_vae):
    name = "input_blocks.1.1.transformer_blocks.0.attn2.to_v"
    up, down = torch.ones(32, 1), torch.linspace(-1, 1, 16)[None]
    key = f"lora_unet_{name.replace('.', '_')}"
    lora = {f"{key}.lora_up.weight": up, f"{key}.lora_down.weight": down}
    patched, _ = comfy.sd.load_lora_for_models(job["model"], None, lora, 1, 0)
    with_lora = call("FreCaSSampler", vae=tiny_vae, **job | {"model": patched})["samples"]
    assert distance(call("FreCaSSampler", vae=tiny_vae, **job)["samples"], with_lora) > 0.01
    weight = job["model"].model.diffusion_model.get_submodule(name).weight
    weight.data += (up @ down).to(weight)
    assert_near(call("FreCaSSampler", vae=tiny_vae, **job)["samples"], with_lora)


def test_controlnet_masks_and_patches_all_act_in_every_stage(job, tiny_vae):
    adapted = set()

    def adapter(q, k, v, block):
        adapted.add(tuple(block["original_shape"][2:]))
        return optimized_attention(q, k, v, block["n_heads"])

    model = with_cross_attention(job["model"], adapter)
    model = call("RescaleCFG", model=call("PerturbedAttentionGuidance", model=model))
    calls, long_prompt = watch(model), random_prompt(model, 3, tokens=154)
    masked = call("ConditioningSetMask", conditioning=long_prompt, mask=torch.eye(50)[None])
    positive, negative = run_node(
        "ControlNetApplyAdvanced",
        positive=job["positive"] + masked,
        negative=job["negative"],
        control_net=build_controlnet(model),
        image=torch.ones(1, 100, 100, 3),
    )
    changes = {"model": model, "positive": positive, "negative": negative}
    result = call(
        "FreCaSSampler", vae=tiny_vae, **job | changes | {"latent_image": empty(256, 256)}
    )
    assert result["samples"].isfinite().all()
    assert sizes_in(calls) == sorted(adapted) == [(8, 8), (16, 16), (32, 32)]
    assert all(c.control["output"][0].shape[2:] == c.size for c in calls)
    assert [len(c.x) for c in calls] == [3, 2] * (len(calls) // 2)  # PAG's pass follows each
