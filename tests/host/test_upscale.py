"""FreCaS Upscale."""

import random

import folder_paths
import pytest
import torch
from comfy_extras.nodes_upscale_model import UpscaleModelLoader
from safetensors.torch import save_file
from spandrel.architectures.Compact import Compact

from frecas.frecas_core import Recipe, Size, resize
from harness.calls import call
from harness.networks import build_controlnet, random_prompt, randomise
from harness.spies import sizes_in, watch
from small_model.measures import count_objects, fine_detail
from small_model.scenes import draw_scene


def picture(height=64, width=64, channels=3, batch=1):
    noise = torch.rand(batch, channels, 4, 4, generator=torch.Generator().manual_seed(0))
    return resize(noise * 0.6 + 0.2, Size(height, width)).movedim(1, -1)


@pytest.fixture
def upscale(job, tiny_vae):
    given = {name: job[name] for name in ("model", "positive", "negative", "cfg")}
    given |= {"vae": tiny_vae, "image": picture(), "recipe": Recipe(late_steps=(2,))}
    return lambda **changes: call("FreCaSUpscale", **given | changes)


@pytest.mark.parametrize(
    ("source", "asked", "result", "stages"),
    [
        ((64, 64), {"scale": 4}, (256, 256), [(8, 8), (16, 16), (32, 32)]),
        ((67, 91), {"scale": 1.7}, (114, 155), [(8, 12), (15, 20)]),
        ((128, 128), {"scale": 2}, (256, 256), [(8, 8), (32, 32)]),
        ((128, 128), {"scale": 1}, (128, 128), [(8, 8), (16, 16)]),
        ((256, 256), {"scale": 0.5}, (128, 128), [(8, 8), (16, 16)]),
        ((16, 16), {"scale": 8}, (128, 128), [(8, 8), (16, 16)]),
        ((5, 5), {"scale": 2}, (10, 10), [(8, 8)]),
        ((64, 64), {"width": 131}, (131, 131), [(8, 8), (17, 17)]),
        ((64, 64), {"width": 128, "height": 97}, (97, 128), [(8, 8), (13, 16)]),
    ],
)
def test_the_exact_size_by_way_of_a_look_at_native_size(
    source, asked, result, stages, upscale, model
):
    calls = watch(model)
    image = upscale(image=picture(*source), **asked)
    assert image.shape == (1, *result, 3)
    assert sizes_in(calls) == stages


def test_a_batch_with_alpha_keeps_its_alpha_its_colours_and_its_input(upscale):
    source = picture(channels=4, batch=2)
    image = upscale(image=source)
    plain = resize(source.movedim(-1, 1), Size(128, 128)).movedim(1, -1)
    assert torch.allclose(image[..., 3], plain[..., 3], atol=0.01)
    assert torch.allclose(image.mean((1, 2)), source.mean((1, 2)), atol=0.01)
    assert torch.equal(source, picture(channels=4, batch=2))


def test_a_grey_image(upscale):
    assert upscale(image=picture(channels=1)).shape == (1, 128, 128, 3)


def test_change_sets_the_noise_and_at_0_only_enlarges(upscale, model):
    calls, entries = watch(model), []
    for change in (0.01, 0.25, 0.5, 1):
        calls.clear()
        upscale(change=change)
        entries.append(calls[1].sigma)
    assert entries == pytest.approx([0.0192, 0.481, 0.961, 1.923], rel=0.01)
    calls.clear()
    assert torch.allclose(upscale(change=0), picture(128, 128), atol=0.02)
    assert not calls


def test_the_seed_and_the_maps_count(upscale):
    assert torch.equal(upscale(), upscale())
    assert not torch.equal(upscale(seed=1), upscale())
    assert not torch.equal(upscale(recipe=Recipe(late_steps=(2,), map_weight=0)), upscale())


def test_an_upscale_model_takes_the_place_of_the_stages_that_it_covers(upscale, model, tmp_path):
    save_file(randomise(Compact(num_feat=8, num_conv=1)).state_dict(), tmp_path / "4x.safetensors")
    folder_paths.add_model_folder_path("upscale_models", str(tmp_path))
    network = UpscaleModelLoader.execute("4x.safetensors")[0]
    calls = watch(model)
    image = upscale(scale=4, upscale_model=network)
    assert sizes_in(calls) == [(8, 8), (32, 32)]
    assert not torch.equal(image, upscale(scale=4, recipe=Recipe(stages=2, late_steps=(2,))))


def test_controlnet_and_regions_reach_tiles(upscale, job, model, tiny_vae):
    calls, own = watch(model), random_prompt(model, 3)
    positive = call(
        "ControlNetApply",
        conditioning=job["positive"],
        control_net=build_controlnet(model),
        image=picture(),
    )
    regions = call("MultiDiffusionRegion", conditioning=own, mask=torch.eye(2)[None])
    model = call("MultiDiffusionApplyRegions", model=model, regions=regions, vae=tiny_vae)
    upscale(model=model, positive=positive, recipe=Recipe(late_steps=(2,), tile_pixels=80))
    assert all(c.control and Size(*c.size).area <= 100 for c in calls)
    assert any(torch.equal(row, own[0][0][0]) for c in calls[-4:] for row in c.context)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": float("nan")}, "scale is nan"),
        ({"change": -1}, "change is -1"),
        ({"width": 16384, "image": picture(80, 64)}, "16384x20480"),
        ({"image": picture() / 0}, "image is"),
        ({"wrap": "z"}, "wrap is 'z'"),
    ],
)
def test_bad_input_is_named_before_any_sampling(changes, message, upscale, model):
    calls = watch(model)
    with pytest.raises(ValueError, match=message):
        upscale(**changes)
    assert not calls


def upscale_small(small, real_vae, text, image, **changes):
    given = {name: small(text)[name] for name in ("model", "positive", "negative", "cfg")}
    return call("FreCaSUpscale", vae=real_vae, image=image[None], **given | changes)[0]


def test_a_drawn_scene_keeps_its_objects_and_gains_detail(small, real_vae):
    text, scene = draw_scene(random.Random(3))
    source = torch.from_numpy(scene)
    image = upscale_small(small, real_vae, text, source)
    plain = resize(source.movedim(-1, 0), Size(256, 256)).movedim(0, -1)
    assert count_objects(image) == count_objects(source) != {}
    assert fine_detail(image) > 1.1 * fine_detail(plain)


def test_a_texture_keeps_its_wrap(small, real_vae):
    waves = (torch.arange(64) * torch.pi / 32 + torch.pi / 2).cos() * 0.05 + 0.5
    source = waves[None, :, None].expand(64, -1, 3)

    def edge(wrap):
        image = upscale_small(small, real_vae, "gravel", source, wrap=wrap)
        across = (image.roll(1, 1) - image).abs().mean((0, 2))
        return float(across[0] / across[1:].mean())

    assert edge("x") < 1.5 < edge("none")
