"""References and ControlNets follow tiles and stages."""

import copy

import pytest
import torch
from torch.nn.functional import avg_pool2d

from harness.calls import call, run_node
from harness.flow_networks import (
    PATCHED,
    SPECS,
    control_patch,
    flow_controlnet,
    flow_prompt,
    tiny_transformer,
)
from harness.spies import distance, watch

editing = pytest.mark.parametrize("family", ["Flux", "Flux 2", "Qwen-Image"])


@editing
def test_references_of_the_canvas_size_follow_tiles_and_others_stay_whole(bench):
    canvas, other = (bench.latent(*size, seed=4)["samples"] for size in ((8, 15), (6, 4)))

    def inputs_for(columns):
        return {"positive": flow_prompt(1, reference_latents=[canvas[..., columns], other])}

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01


@pytest.mark.parametrize("family", ["Flux"])
def test_flux_fills_image_and_mask_follow_tiles_and_stages(bench):
    bench.model = bench.job["model"] = tiny_transformer("Flux", in_channels=96)
    image, mask = bench.latent(8, 15, seed=4)["samples"], torch.zeros(1, 1, 64, 120)
    mask[..., 16:88] = 1

    def inputs_for(columns):
        own_mask = mask[..., columns.start * 8 : columns.stop * 8]
        shown = {"concat_latent_image": image[..., columns], "concat_mask": own_mask}
        return {"positive": flow_prompt(1, **shown)}

    bench.check_tiles(inputs_for)
    assert distance(bench.cascade(**inputs_for(slice(0, 15))), bench.cascade()) > 0.01


@editing
def test_references_of_the_targets_size_follow_the_stage(bench):
    calls = watch(bench.model)
    references = [bench.latent(*size, seed=4)["samples"] for size in ((16, 16), (6, 4))]
    assert (
        bench.cascade(cfg=1.0, positive=flow_prompt(1, reference_latents=references))
        .isfinite()
        .all()
    )
    assert {one.references for one in calls} == {((8, 8), (6, 4)), ((16, 16), (6, 4))}


@pytest.fixture
def local_vae(bench):
    """Each cell depends on its own pixels alone, so a crop's latent is the latent's crop."""
    vae = copy.copy(bench.vae)

    def encode_cells(pixels):
        cells = avg_pool2d(pixels.movedim(-1, 1), bench.cell).repeat(1, 6, 1, 1)[:, :16]
        vae.encoded += 1
        return (8 * cells).unflatten(1, (16, *SPECS[bench.family].frames))

    vae.encode, vae.encoded = encode_cells, 0
    return vae


def columns_of(image, columns):
    return image[:, :, columns.start * 8 : columns.stop * 8]


@pytest.mark.parametrize("family", ["SD3", "Flux", "Qwen-Image"])
def test_a_controlnet_follows_tiles_and_stages(family, bench, local_vae):
    control, hint = flow_controlnet(family, bench.model), bench.image(8, 15)

    def inputs_for(columns):
        given = {name: bench.job[name] for name in ("positive", "negative")}
        shown = {"control_net": control, "image": columns_of(hint, columns), "vae": local_vae}
        return dict(zip(given, run_node("ControlNetApplyAdvanced", **given, **shown), strict=True))

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01
    assert distance(bench.cascade(**inputs_for(slice(0, 15))), bench.cascade()) > 0.01
    local_vae.encoded = 0
    bench.sample("KSampler", model=bench.tiled(), **inputs_for(slice(0, 15)))
    assert local_vae.encoded == 1


@pytest.mark.parametrize("family", PATCHED)
def test_a_control_patch_follows_tiles_and_stages(family, bench, local_vae):
    given = {"model": bench.model, "model_patch": control_patch(family), "vae": local_vae}

    def inputs_for(columns):
        image = columns_of(bench.image(8, 15), columns)
        return {"model": call("QwenImageDiffsynthControlnet", image=image, **given)}

    assert distance(bench.check_tiles(inputs_for), bench.check_tiles(lambda _: {})) > 0.01
    controlled = inputs_for(slice(0, 15))["model"]
    assert distance(bench.cascade(model=controlled), bench.cascade()) > 0.01
    local_vae.encoded, odd = 0, {"tile_width": 72, "tile_height": 72}
    bench.sample("MultiDiffusionTiledSampler", model=controlled, **odd)
    assert local_vae.encoded == 1
