"""What the pack relies on in ComfyUI, tried without the pack. docs/host.md lists each by name."""

import copy
import inspect
import re

import comfy.model_management
import comfy.sample
import comfy.samplers
import pytest
import torch
from comfy.k_diffusion.sampling import sample_dpmpp_2m
from comfy.ldm.modules.diffusionmodules.model import Upsample
from comfy.patcher_extension import WrappersMP
from comfy_extras.nodes_apg import APG

from harness.calls import call, empty
from harness.cards import run_out
from harness.environment import PACK
from harness.flow_networks import flow_latent, flow_prompt, tiny_transformer
from harness.networks import build_controlnet

CONTRACTS = {}


def contract(name):
    return lambda check: CONTRACTS.setdefault(name, check)


def sample(job, **changes):
    return call("KSampler", **job | {"steps": 2, "latent_image": empty(64, 48)} | changes)


def first_call(job, kind):
    """The owner, the arguments and the result of the first call through a wrapper."""
    calls = []

    def note(executor, *args, **kwargs):
        calls.append((executor.class_obj, args, kwargs, executor(*args, **kwargs)))
        return calls[-1][-1]

    options = job["model"].model_options["transformer_options"]
    options["wrappers"] = {kind: {"contract": [note]}}
    sample(job)
    return calls[0]


@contract("OUTER_SAMPLE")
def outer_sample(job, _):
    guider, (noise, _, sampler, sigmas, *_, seed), *_ = first_call(job, WrappersMP.OUTER_SAMPLE)
    assert isinstance(sampler, comfy.samplers.Sampler)
    assert (noise.shape, len(sigmas), seed) == ((1, 4, 6, 8), 3, job["seed"])
    assert guider.original_conds["positive"][0]["cross_attn"] is job["positive"][0][0]


@contract("sample_dpmpp_2m")
def dpmpp_2m(job, _):
    asked = []

    def predict(x, sigma):
        asked.append(float(sigma))
        return x / 2

    solve = comfy.samplers.sampler_object("dpmpp_2m").sampler_function
    solve(predict, torch.ones(1, 1, device=job["model"].load_device), torch.tensor([4.0, 2, 1, 0]))
    assert (solve, asked) == (sample_dpmpp_2m, [4, 2, 1])


@contract("PREPARE_SAMPLING")
def prepare_sampling(job, _):
    _, (model, shape, *_), *_ = first_call(job, WrappersMP.PREPARE_SAMPLING)
    assert (model, tuple(shape)) == (job["model"], (1, 4, 6, 8))


@contract("CALC_COND_BATCH")
def calc_cond_batch(job, _):
    _, (_, conds, x, sigma, options), _, outputs = first_call(job, WrappersMP.CALC_COND_BATCH)
    assert [output.shape for output in outputs] == [x.shape] * 2
    assert (sigma.shape, "transformer_options" in options) == ((1,), True)
    assert conds[0][0]["model_conds"]["c_crossattn"].cond is job["positive"][0][0]
    assert conds[0][0]["uuid"] != conds[1][0]["uuid"]


@contract("APPLY_MODEL")
def apply_model(job, _):
    owner, (x, _, _, context, _, options), *_ = first_call(job, WrappersMP.APPLY_MODEL)
    assert owner is job["model"].model
    assert len(x) == len(context) == len(options["cond_or_uncond"]) == len(options["uuids"])


@contract("wrapper order")
def wrapper_order(job, _):
    order = []

    def named(name):
        return [lambda executor, *args, **kwargs: order.append(name) or executor(*args, **kwargs)]

    wrappers = {WrappersMP.OUTER_SAMPLE: {"b": named("b"), "a": named("a")}}
    job["model"].model_options["transformer_options"]["wrappers"] = wrappers
    sample(job)
    assert order == ["b", "a"]


@contract("patches_replace")
def patches_replace(job, _):
    seen = {}
    for slot in ("attn1", "attn2"):

        def patch(q, k, v, block, slot=slot):
            seen[slot] = q.shape[1], block
            return q

        job["model"].set_model_patch_replace(patch, slot, "middle", 0)
    sample(job)
    for tokens, block in (seen["attn1"], seen["attn2"]):
        assert (tokens, list(block["activations_shape"][-2:])) == (12, [3, 4])
        assert {"n_heads", "attn_precision", "original_shape"} <= set(block)


@contract("optimized_attention_override")
def attention_override(job, _):
    model, lengths = tiny_transformer("Flux"), set()

    def override(kernel, q, k, v, *args, **kwargs):
        lengths.add((q.shape[2], kwargs["skip_reshape"], "transformer_options" in kwargs))
        return kernel(q, k, v, *args, **kwargs)

    model.model_options["transformer_options"]["optimized_attention_override"] = override
    prompts = {"positive": flow_prompt(1), "negative": flow_prompt(2)}
    sample(job, model=model, latent_image=flow_latent("Flux", 4, 6), **prompts)
    assert lengths == {(7 + 2 * 3, True, True)}


@contract("sampler_cfg_function")
def cfg_function(job, _):
    seen = []
    job["model"].set_model_sampler_cfg_function(lambda args: seen.append(args) or args["input"])
    assert not sample(job, cfg=1.0)["samples"].any()
    assert seen[0]["input_uncond"] is None
    assert torch.allclose(seen[0]["cond"], seen[0]["input"] - seen[0]["cond_denoised"])
    job["model"].model_options["disable_cfg1_optimization"] = True
    sample(job, cfg=1.0)
    assert seen[-1]["input_uncond"] is not None


@contract("sampler_post_cfg_function")
def post_cfg_function(job, _):
    job["model"].model_options["sampler_post_cfg_function"] = [lambda args: args["denoised"] * 0]
    assert not sample(job)["samples"].any()


@contract("the step callback")
def step_callback(job, _):
    guider, seen = comfy.samplers.CFGGuider(job["model"]), []
    guider.set_conds(job["positive"], job["negative"])
    noise, euler = torch.ones(1, 4, 8, 8), comfy.samplers.sampler_object("euler")
    result = guider.sample(
        noise, noise, euler, torch.tensor([1.0, 0]), None, lambda *step: seen.append(step), True, 0
    )
    ((step, x0, _, total),) = seen
    assert (step, total) == (0, 1)
    assert torch.allclose(job["model"].model.process_latent_out(x0).to(result), result, atol=1e-3)


@contract("attachments")
def attachments(job, _):
    job["model"].set_attachments("contract", (1, 2))
    assert job["model"].clone().get_attachment("contract") == (1, 2)


@contract("get_area_and_mult")
def area_and_mult(*_):
    cond = {"area": (16, 16, 0, 0), "strength": 2, "model_conds": {}, "uuid": None}
    mult = comfy.samplers.get_area_and_mult(cond, torch.zeros(1, 1, 16, 16), None).mult
    assert mult.unique().tolist() == [2]


@contract("ControlBase")
def control_base(job, _):
    control = build_controlnet(job["model"]).set_cond_hint(hint := torch.zeros(1, 3, 8, 8))
    assert control.cond_hint_original is hint
    for name in ("cond_hint", "extra_concat_orig", "previous_controlnet", "compression_ratio"):
        assert hasattr(control, name)


@contract("fix_empty_latent_channels")
def fix_empty_latent(*_):
    _, _, *keys = inspect.signature(comfy.sample.fix_empty_latent_channels).parameters
    assert all(key.startswith("downscale_ratio") for key in keys)


@contract("the VAE's output_device")
def vae_output(_, vae):
    elsewhere = copy.copy(vae)
    elsewhere.output_device = torch.device("meta")
    assert call("VAEDecode", samples=empty(16, 24), vae=elsewhere).is_meta
    assert call("VAEEncode", pixels=torch.zeros(1, 16, 16, 3), vae=elsewhere)["samples"].is_meta


@contract("the VAE's encode_tiled_")
def vae_fallback(_, vae):
    vae = copy.copy(vae)
    vae.encode_tiled_ = lambda *_: torch.ones(1, 4, 2, 2)
    with run_out(vae.first_stage_model.encoder, at_call=0):
        assert vae.encode(torch.zeros(1, 16, 16, 3)).eq(1).all()


@contract("the VAE's GroupNorm layers")
def vae_norms(_, vae):
    seen = []

    class Calls(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    layers = [
        m for m in vae.first_stage_model.decoder.modules() if isinstance(m, torch.nn.GroupNorm)
    ]
    with Calls():
        image = call("VAEDecode", samples=empty(16, 24), vae=vae)
    assert image.shape == (1, 24, 16, 3)
    assert seen.count(torch.nn.functional.group_norm) == len(layers) > 0
    assert torch.nn.functional.conv2d in seen


@contract("the VAE's Upsample layers")
@torch.inference_mode()
def vae_upsample(_, vae):
    layer = vae.first_stage_model.decoder.up[1].upsample
    x = torch.randn(1, layer.conv.in_channels, 3, 2).to(layer.conv.weight)
    assert (type(layer), layer.with_conv, layer.scale_factor) == (Upsample, True, 2)
    assert (layer.conv.kernel_size, layer.conv.stride) == ((3, 3), (1, 1))
    assert torch.equal(layer(x), layer.conv(x.repeat_interleave(2, 2).repeat_interleave(2, 3)))


@contract("memory estimates")
def memory_estimates(job, vae):
    required = job["model"].model.memory_required
    assert required([1, 1, 64, 64]) == required([1, 4, 64, 64]) < required([1, 1, 128, 128])
    assert vae.memory_used_encode([1, 3, 64, 64], vae.vae_dtype) > 0
    assert vae.memory_used_decode([1, 4, 8, 8], vae.vae_dtype) > 0
    assert issubclass(torch.OutOfMemoryError, comfy.model_management.OOM_EXCEPTION)


@contract("APG's reset")
def apg_reset(job, _):
    (hook,) = APG.execute(job["model"], 1, 5, 0.5)[0].model_options["sampler_pre_cfg_function"]
    assert hook.__qualname__.startswith("APG.")
    for side, level in ((2, 1.0), (3, 2.0)):
        conds = [torch.ones(1, 1, side, side)] * 2
        hook({"conds_out": conds, "sigma": torch.tensor([level]), "cond_scale": 1.0})


@pytest.mark.parametrize("name", CONTRACTS)
def test_comfyui_keeps_its_side(name, job, tiny_vae):
    try:
        CONTRACTS[name](job, tiny_vae)
    except Exception as error:
        pytest.fail(f"ComfyUI has changed {name}. docs/host.md says what needs it. {error!r}")


def test_the_page_lists_each_contract():
    rows = re.findall(r"^\| (.+?) \|", (PACK / "docs/host.md").read_text("utf-8"), re.M)
    assert [row.replace("`", "") for row in rows[1:]] == list(CONTRACTS)
