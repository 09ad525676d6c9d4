"""Map reuse and windows inside real transformers, against attention with whole matrices."""

import pytest
import torch
from comfy.ldm.modules import attention
from torch.nn.functional import interpolate

from frecas.nodes.host.attention import window_attention
from frecas.nodes.host.joint import SLOT
from frecas.nodes.host.stages import record_maps
from harness.calls import call, predict
from harness.flow_networks import FAMILIES, SPECS, flow_latent, flow_prompt, tiny_transformer
from harness.spies import assert_near, distance

SIGMA, WEIGHT = 0.5, 0.6
TEXT = {"Flux 2": 512, "Z-Image": 32}  # once the prompt's 7 tokens are padded


def overridden(model, override):
    model = model.clone()
    model.model_options["transformer_options"][SLOT] = override
    return model


def materialised(model, edit):
    """Attention from its whole (batch, heads, queries, keys) matrix, which `edit` may change."""

    def override(_, q, k, v, heads, mask=None, skip_reshape=False, **__):
        if not skip_reshape:
            q, k, v = (x.reshape(*x.shape[:2], heads, -1).transpose(1, 2) for x in (q, k, v))
        scores = q @ k.mT / q.shape[-1] ** 0.5 + (0 if mask is None else mask[:, None])
        weights = scores.softmax(-1)
        edit(weights)
        return (weights @ v).transpose(1, 2).flatten(2)

    return overridden(model, override)


def image_to_text(family, weights, grid):
    """A view of that corner of the matrix, or None if it has none."""
    text, cells = TEXT.get(family, 7), grid[0] * grid[1]
    if family == "Wan":
        return weights if weights.shape[-1] == text else None
    is_joint = weights.shape[-1] >= text + cells
    return weights[:, :, text : text + cells, :text] if is_joint else None


def one_pass(model, prompt, latent):
    return predict(call("BasicGuider", model=model, conditioning=prompt), latent, SIGMA)


@pytest.mark.parametrize(
    ("family", "extras"),
    [
        *((family, {}) for family in FAMILIES),
        ("Flux", {"reference_latents": [flow_latent("Flux", 6, 4, seed=5)["samples"]]}),
        ("Qwen-Image", {"attention_mask": torch.tensor([[1, 1, 1, 1, 1, 0, 0]])}),
    ],
)
def test_map_reuse_equals_a_materialised_reference(family, extras):
    model, prompt = tiny_transformer(family), flow_prompt(1, **extras)
    patch = 16 // SPECS[family].cell
    small, large = (4, 8), (8, 12)
    before, after = (
        flow_latent(family, rows * patch, columns * patch, batch=2, seed=rows)
        for rows, columns in (small, large)
    )
    shares = []

    def record(weights):
        if (corner := image_to_text(family, weights, small)) is not None:
            shares.append((corner / corner.sum(-1, keepdim=True)).mean(1))

    one_pass(materialised(model, record), prompt, before)
    stored = torch.stack(shares).mean(0).mT.unflatten(-1, small)
    stored = interpolate(stored, scale_factor=patch, mode="bilinear")  # maps are kept by cell
    stored = interpolate(stored, large, mode="bilinear").flatten(2).mT[:, None]

    def blend(weights):
        if (corner := image_to_text(family, weights, large)) is not None:
            corner.lerp_(stored * corner.sum(-1, keepdim=True), WEIGHT)

    expected = one_pass(materialised(model, blend), prompt, after)
    reusing = call(
        "FreCaSAttentionReuse",
        **{"model": model, "positive": prompt, "negative": flow_prompt(2), "latent": before},
        **{"sigma": SIGMA, "weight": WEIGHT, "add_noise": False, "self_attention": "full"},
    )
    effect = distance(one_pass(model, prompt, after), expected)
    assert distance(one_pass(reusing, prompt, after), expected) < min(1e-5, effect / 50)


def windowed(model, side=8):
    model = model.clone()
    window_attention(model.model_options, model.model, side)
    return model


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "SD3"])
def test_a_window_gives_what_the_network_gives_on_that_crop(family):
    """With one layer of attention, nothing else can reach a block. SD3's positions are absolute."""
    one_layer = {
        "Qwen-Image": {"num_layers": 1},
        "Wan": {"num_layers": 1},
        "Z-Image": {"n_refiner_layers": 0},
    }
    model = tiny_transformer(family, **one_layer.get(family, {"depth_single_blocks": 0}))
    side = 16 if family == "Z-Image" else 8  # so that neither pass has padding
    latent = flow_latent(family, 2 * side, 3 * side, seed=3)["samples"]
    prompt, corner = flow_prompt(1), (..., slice(-side, None), slice(-side, None))
    block = (..., slice(-side // 2, None), slice(-side // 2, None))
    alone = one_pass(model, prompt, {"samples": latent[corner]})[block]
    assert_near(one_pass(windowed(model, side), prompt, {"samples": latent})[block], alone, 1e-5)
    assert distance(one_pass(model, prompt, {"samples": latent})[block], alone) > 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_no_call_of_a_late_stage_is_larger_than_at_native_size(family):
    """Another pack's override stays in use, and so sees every call."""
    lengths = set()

    def note(kernel, q, k, *args, **kwargs):
        lengths.add(k.shape[2 if kwargs.get("skip_reshape") else 1])
        return kernel(q, k, *args, **kwargs)

    model, prompt = overridden(tiny_transformer(family), note), flow_prompt(1)
    given = {"model": model, "positive": prompt, "negative": prompt, "sigma": SIGMA}
    reusing = call("FreCaSAttentionReuse", latent=flow_latent(family, 8, 8, seed=1), **given)
    at_native = max(lengths)
    lengths.clear()
    assert one_pass(reusing, prompt, flow_latent(family, 23, 16, seed=2)).isfinite().all()
    assert 0 < max(lengths) <= at_native


@pytest.mark.parametrize("family", ["Flux", "Qwen-Image"])
def test_maps_recorded_in_a_window_are_those_of_that_crop(family):
    changes = {"num_layers": 1} if family == "Qwen-Image" else {"depth_single_blocks": 0}
    model, prompt = tiny_transformer(family, **changes), flow_prompt(1)
    latent = flow_latent(family, 16, 24, seed=3)["samples"]
    (in_windows,) = record_maps(windowed(model), prompt, prompt, latent, SIGMA).values()
    (on_crop,) = record_maps(model, prompt, prompt, latent[..., -8:, -8:], SIGMA).values()
    assert_near(in_windows[..., -2:, -2:], on_crop[..., -2:, -2:])
    assert_near(in_windows.sum(1), torch.ones(1, *in_windows.shape[-2:]))


def late_pass(model, family):
    """One pass with both windows and maps."""
    prompt = flow_prompt(1, guidance=2.0)  # Flux embeds 1000 times this, which bfloat16 holds
    given = {"model": model, "positive": prompt, "negative": prompt, "sigma": SIGMA}
    reusing = call("FreCaSAttentionReuse", latent=flow_latent(family, 8, 8, seed=1), **given)
    return one_pass(reusing, prompt, flow_latent(family, 12, 16, seed=2))


@pytest.mark.parametrize("family", ["SD3", "Qwen-Image"])
@pytest.mark.parametrize("name", ["attention_basic", "attention_split", "attention_sub_quad"])
def test_comfyuis_other_kernels_give_the_same(family, name):
    model, kernel = tiny_transformer(family), getattr(attention, name)
    swapped = overridden(model, lambda _, *args, **kwargs: kernel(*args, **kwargs))
    assert_near(late_pass(swapped, family), late_pass(model, family))


@pytest.mark.parametrize("family", ["SD3", "Flux", "Qwen-Image", "Wan"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_near(family, dtype):
    halved = late_pass(tiny_transformer(family, dtype=dtype), family)
    assert 0 < distance(halved, late_pass(tiny_transformer(family), family)) < 0.05
