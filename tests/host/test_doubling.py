"""A decoder's enlarging layers give the same values for less work."""

import pytest
import torch
from comfy.ldm.modules.diffusionmodules.model import Upsample
from hypothesis import given
from hypothesis import strategies as st

from frecas.nodes.host.doubling import folded_doubling
from harness.calls import call
from harness.counting import counted
from harness.networks import TINY_VAE, build_vae, randomise
from harness.spies import assert_near

LATENT = {"samples": torch.randn(1, 4, 6, 5, generator=torch.Generator().manual_seed(0))}


def enlarging_layers(vae):
    return [layer for layer in vae.first_stage_model.modules() if isinstance(layer, Upsample)]


@given(
    shape=st.tuples(st.integers(1, 2), st.just(3), st.integers(1, 7), st.integers(1, 7)),
    padding=st.sampled_from(["zeros", "circular", "replicate"]),
    scale=st.sampled_from([2.0, 3.0]),
    with_conv=st.booleans(),
)
def test_a_layer_gives_the_same_values(shape, padding, scale, with_conv):
    layer = Upsample(3, with_conv, scale_factor=scale)
    if with_conv:
        randomise(layer).conv.bias += torch.arange(3)
        layer.conv.padding_mode = padding  # as packs for seamless textures set it
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    with folded_doubling(layer):
        folded = layer(x)
    assert_near(folded, layer(x))


def test_a_decode_takes_15_percent_fewer_flops():
    costs = []
    for decoder in ("VAEDecode", "MultiDiffusionDecode"):
        _, vae, bill = counted("SD1.5")
        call(decoder, samples={"samples": torch.zeros(1, 4, 64, 64)}, vae=vae)
        costs.append(bill.vae)
    assert costs[1] / costs[0] == pytest.approx(0.85, abs=0.01)


def test_weights_that_are_patched_at_each_call():
    vae = build_vae(**TINY_VAE)
    before = call("VAEDecode", samples=LATENT, vae=vae)
    for layer in enlarging_layers(vae):
        layer.conv.weight_function = [torch.neg]
    after = call("VAEDecode", samples=LATENT, vae=vae)
    assert not torch.allclose(before, after, atol=0.01)
    assert_near(call("MultiDiffusionDecode", samples=LATENT, vae=vae), after)


def test_another_packs_layer_is_left_alone():
    vae = build_vae(**TINY_VAE)
    enlarging_layers(vae)[0].forward = lambda x, *_: x.repeat(1, 1, 2, 2)
    inputs = {"samples": LATENT, "vae": vae}
    expected = call("VAEDecode", **inputs)
    assert_near(call("MultiDiffusionDecode", **inputs), expected)
    assert torch.equal(call("VAEDecode", **inputs), expected)


def test_a_failed_decode_leaves_no_trace():
    vae = build_vae(**TINY_VAE)
    vae.first_stage_model.decoder.conv_out.forward = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        call("MultiDiffusionDecode", samples=LATENT, vae=vae)
    assert ["forward" in vars(layer) for layer in enlarging_layers(vae)] == [False] * 3
