"""FreCaS Inspect shows what the cascade really did."""

import pytest
import torch
from comfy_execution.graph_utils import ExecutionBlocker

from frecas.frecas_core import Recipe
from frecas.frecas_core.heat import heat_map
from harness.calls import call, empty, run_node
from small_model.measures import colour_masks


def test_the_heat_lies_on_the_word_that_was_chosen(small, real_vae):
    job = small("red disc and blue square on gravel") | {"latent_image": empty(144, 144)}
    samples = call("FreCaSSampler", vae=real_vae, seed=1, **job)
    first = {**samples, "frecas_stages": samples["frecas_stages"][:1]}  # spares a decode
    for token, colour, other in ((1, "red", "blue"), (3, "blue", "red")):
        given = {"samples": first, "vae": real_vae, "first_token": token, "tokens": 2}
        (image,), (heat,) = run_node("FreCaSInspect", **given)
        shapes, warmth = colour_masks(image[0]), heat[0].mean(-1)
        assert warmth[shapes[colour]].mean() > warmth[shapes[other]].mean() + 0.1


def test_an_image_for_each_stage_and_a_map_for_each_hand_over(job, tiny_vae):
    job |= {"latent_image": empty(192, 128, 2), "vae": tiny_vae, "recipe": Recipe(stages=3)}
    samples = call("FreCaSSampler", **job)
    stages, heat = run_node("FreCaSInspect", samples=samples, vae=tiny_vae)
    assert len(stages) == 3
    assert torch.equal(stages[-1], call("MultiDiffusionDecode", samples=samples, vae=tiny_vae))
    assert [one.shape for one in heat] == [one.shape for one in stages[:2]]
    with pytest.raises(ValueError, match="first_token is 77"):
        run_node("FreCaSInspect", samples=samples, vae=tiny_vae, first_token=77)


def test_without_maps_only_the_heat_maps_are_held_back(job, tiny_vae):
    samples = call("FreCaSSampler", vae=tiny_vae, recipe=Recipe(map_weight=0), **job)
    stages, heat = run_node("FreCaSInspect", samples=samples, vae=tiny_vae)
    assert len(stages) == 2
    assert isinstance(heat, ExecutionBlocker)


def test_another_samplers_latent(tiny_vae):
    with pytest.raises(ValueError, match="samples has no stages"):
        run_node("FreCaSInspect", samples=empty(64, 64), vae=tiny_vae)


def test_heat_brightens_with_the_value_and_a_flat_map_is_cold():
    values = torch.stack([torch.linspace(3, 5, 16), torch.ones(16)])[:, None]
    rising, flat = heat_map(torch.zeros(2, 3, 1, 16), values).mean(1)[:, 0]
    assert (rising.diff() > 0).all()
    assert torch.allclose(flat, rising[0])
