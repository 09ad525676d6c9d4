"""FLOPs of the calls that the nodes make, on the true architectures."""

import pytest

from harness.calls import call, empty
from harness.cards import on_card
from harness.counting import counted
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
