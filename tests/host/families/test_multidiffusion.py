"""Tiles and regions on each family."""

import pytest
import torch

from harness.bench import every_family
from harness.calls import call
from harness.flow_networks import (
    flow_prompt,
)
from harness.spies import assert_near, distance, watch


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


@every_family
def test_a_region_gets_its_own_prompts_prediction(bench):
    latent = bench.latent(16, 16, batch=2, seed=3)["samples"]
    fused = bench.predict(latent, model=bench.with_left_region(flow_prompt(3, 5), bootstrap=0))
    own = bench.predict(latent, positive=flow_prompt(3, 5))
    assert_near(fused[..., :8], own[..., :8], 1e-3)
    assert_near(fused[..., 8:], bench.predict(latent)[..., 8:], 1e-3)


@every_family
def test_bootstrapped_regions_run_in_tiles_and_in_the_cascade(bench):
    batch = {"latent_image": bench.latent(16, 16, batch=2)}
    tiled = bench.with_left_region(flow_prompt(3), model=bench.tiled())
    assert bench.sample("KSampler", model=tiled, steps=2, **batch).isfinite().all()
    with_bootstrap, without = (
        bench.cascade(model=bench.with_left_region(flow_prompt(3), bootstrap=share), **batch)
        for share in (0.3, 0)
    )
    assert 1e-4 < distance(with_bootstrap, without) < 2


@pytest.mark.parametrize("family", ["Flux"])
def test_a_region_inherits_the_guidance_and_the_references(bench):
    calls = watch(model := bench.with_left_region(flow_prompt(3, 5)))
    reference = bench.latent(6, 4, seed=4)["samples"]
    positive = flow_prompt(1, guidance=2.0, reference_latents=[reference])
    bench.sample("KSampler", model=model, positive=positive, cfg=1.0)
    seen = {(one.context.shape[1], one.guidance, one.references) for one in calls}
    assert seen == {(tokens, 2, ((6, 4),)) for tokens in (5, 7)}
