"""FLOPs of the calls that the nodes make, on the true architectures."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from frecas.frecas_core import Codec, tiled_codec
from harness.calls import call, empty
from harness.cards import on_card
from harness.counting import counted, flux_prompt
from harness.networks import random_prompt


def bill_for(sampler, decoder, side, **changes):
    model, vae, bill = counted("SDXL")
    on_card(model, vae)
    job = {"positive": random_prompt(model, 1), "negative": random_prompt(model, 2), **changes}
    if sampler == "FreCaSSampler":
        job["vae"] = vae
    samples = call(sampler, model=model, latent_image=empty(side, side), **job)
    call(decoder, samples=samples, vae=vae)
    return bill


def test_the_counter_gives_the_known_cost_of_sdxl_and_its_vae():
    bill = bill_for("KSampler", "VAEDecode", 1024, steps=1)
    assert (bill.network, bill.vae) == pytest.approx((2 * 6.76, 10.5), rel=0.01)


@pytest.mark.parametrize(
    ("side", "decoder", "most"),
    [
        (2048, "MultiDiffusionDecode", 580),
        (4096, "MultiDiffusionDecode", 1800),
    ],
)
def test_the_cost_of_sdxl_with_all_defaults(side, decoder, most):
    assert most / 2 < bill_for("FreCaSSampler", decoder, side).total <= most


def test_true_statistics_take_about_six_encodes():
    network = counted("SD1.5")[1].first_stage_model.true
    codec = Codec(lambda images: network.encode(images.to("meta")), network.decode, 8)
    costs = []
    for exact in ({"exact": 0}, {}):
        with FlopCounterMode(display=False) as counter:
            tiled_codec(codec, network, **exact).encode(torch.zeros(1, 3, 2048, 2048))
        costs.append(counter.get_total_flops() / 1e12)
    assert costs == pytest.approx([22, 128], rel=0.02)


@pytest.mark.parametrize(("side", "share"), [(2048, 0.5), (4096, 0.25)])
def test_the_cost_of_flux_against_hiflows_schedule(side, share):
    """On a nineteenth of its blocks, which all cost the same."""
    model, vae, bill = counted("Flux", depth=1, depth_single_blocks=2)
    on_card(model, vae)
    job = {"model": model, "positive": flux_prompt(), "negative": flux_prompt(), "cfg": 1.0}
    hiflow = 0
    for stage, steps in ((1024, 30), (2048, 16), (4096, 10))[: side // 2048 + 1]:
        call("KSampler", latent_image=empty(stage, stage), steps=1, **job)
        hiflow, bill.network = hiflow + 19 * steps * bill.network, 0
    call("FreCaSSampler", latent_image=empty(side, side), vae=vae, scheduler="simple", **job)
    assert share / 2 < (19 * bill.network + bill.vae) / hiflow < share
