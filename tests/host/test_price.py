"""The plan picture's estimate, against FLOPs counted on the true architectures."""

import pytest

from frecas.frecas_core import Native, Plan, Recipe, Size, Stage, Tiling, plan_cascade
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


def test_the_estimate_for_tiles_is_near_the_count():
    model, _, bill = counted("SD1.5")
    job = {"positive": random_prompt(model, 1), "negative": random_prompt(model, 2)}
    job |= {"model": model, "latent_image": empty(2048, 512), "steps": 1}
    call("KSampler", **job)
    direct, bill.network = bill.network, 0
    call("MultiDiffusionTiledSampler", **job)
    plan = Plan((Stage(Size(64, 256), (1, 0), tiling=Tiling.of(Size(64, 64))),), 8)
    estimate = relative_cost(plan, native_of(model), 1)
    assert estimate == pytest.approx(bill.network / direct, rel=0.15)


def test_a_model_of_unknown_size_is_priced_at_the_size_it_was_given():
    known, unknown = Native("sd", 512, 8), Native("sd", 0, 8)
    plan = plan_cascade(Size(128, 128), unknown, (14, 3, 0.5, 0), Recipe(native_pixels=512))
    assert relative_cost(plan, unknown, 3) == relative_cost(plan, known, 3)
