"""The plan picture's estimate, against FLOPs counted on the true architectures."""

import pytest

from frecas.frecas_core import Size, plan_cascade
from frecas.frecas_core.price import relative_cost
from frecas.nodes.host.families import native_of
from frecas.nodes.host.sampling import schedule
from harness.calls import call, empty
from harness.counting import counted
from harness.networks import random_prompt


@pytest.mark.parametrize(("family", "side"), [("SDXL", 2048), ("SD1.5", 2048)])
def test_the_estimate_is_near_the_count(family, side):
    model, vae, bill = counted(family)
    job = {"positive": random_prompt(model, 1), "negative": random_prompt(model, 2)}
    job |= {"model": model, "latent_image": empty(side, side)}
    call("KSampler", steps=1, **job)
    direct_step, bill.network = bill.network, 0
    call("FreCaSSampler", vae=vae, **job)
    sigmas = schedule(model, 20, "dpmpp_2m", "karras", 1).tolist()
    plan = plan_cascade(Size(side // 8, side // 8), native_of(model), sigmas)
    estimate = relative_cost(plan, native_of(model), 20)
    assert estimate == pytest.approx(bill.network / (20 * direct_step), rel=0.15)
