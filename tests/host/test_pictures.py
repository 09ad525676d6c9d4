"""What the small trained model draws."""

import pytest
import torch

from frecas.frecas_core import Recipe
from harness.calls import call, empty
from small_model import measures
from small_model.loader import SmallClip, load_model


@pytest.fixture
def draw(real_vae):
    def run(sampler, **inputs):
        return call("MultiDiffusionDecode", samples=call(sampler, **inputs), vae=real_vae)

    return run


@pytest.mark.parametrize("kind", ["unet", "flux"])
def test_the_cascade_keeps_one_of_each_shape_and_adds_detail(kind, draw, small, real_vae):
    job = small(prompt := "red disc and blue square on gravel")
    if kind == "flux":
        job |= {"model": load_model(kind=kind), "positive": SmallClip(kind)(prompt)}
        job |= {"cfg": 1.0, "sampler_name": "euler", "scheduler": "simple"}
    (native,) = draw("KSampler", latent_image=empty(128, 128), **job)
    (image,) = draw("FreCaSSampler", latent_image=empty(256, 256), vae=real_vae, **job)
    enlarged = call("ImageScaleBy", image=native[None], scale_by=2, upscale_method="bilinear")[0]
    assert measures.count_objects(image) == {"red": 1, "blue": 1}
    assert measures.layout_drift(image, enlarged) < 0.15
    assert measures.fine_detail(image) > 1.5 * measures.fine_detail(enlarged)


def test_capped_guidance_keeps_an_edge_from_burning(draw, small, real_vae):
    job = small("blue square on stripes") | {"latent_image": empty(256, 256), "seed": 8}
    (default,) = draw("FreCaSSampler", vae=real_vae, **job)
    (free,) = draw("FreCaSSampler", vae=real_vae, recipe=Recipe(capped=False), **job)
    assert measures.glare(default) < 3 < 10 < measures.glare(free)


def test_one_red_disc_at_sixteen_times_the_area(draw, small, real_vae):
    job = small("red disc on gravel") | {"latent_image": empty(512, 512)}
    (image,) = draw("FreCaSSampler", vae=real_vae, **job)
    assert measures.count_objects(image) == {"red": 1}


def test_a_wrapped_image_has_no_seam_at_its_edge(draw, small):
    job = small("stripes") | {"latent_image": empty(192, 128, 2)}
    wrapped, plain = (
        torch.stack(
            [measures.column_steps(i) for i in draw("MultiDiffusionTiledSampler", wrap=wrap, **job)]
        )
        for wrap in ("x", "none")
    )
    assert (wrapped[:, 0] <= wrapped[:, 1:].amax(1)).all()
    assert wrapped[:, 0].sum() < plain[:, 0].sum()


def test_bootstrapping_helps_a_shape_to_fill_its_region(draw, small, real_vae):
    mask = torch.zeros(1, 128, 128)
    mask[:, 8:56, 72:120] = 1
    prompt = small("green square on gravel")["positive"]
    job = small("gravel") | {"latent_image": empty(128, 128, 4), "vae": real_vae}
    job["regions"] = call("MultiDiffusionRegion", conditioning=prompt, mask=mask)

    def mean_iou(**options):
        images = draw("MultiDiffusionRegionSampler", **job, **options)
        return sum(measures.iou(measures.colour_masks(i)["green"], mask[0] > 0) for i in images) / 4

    assert mean_iou() > max(mean_iou(bootstrap=0), 0.4)
