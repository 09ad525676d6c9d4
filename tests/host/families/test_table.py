"""What is known of each family, and what is refused."""

import logging

import pytest
import torch

from frecas.frecas_core import Recipe
from frecas.frecas_core.levels import shifted
from frecas.nodes.host.families import NATIVE_SIZE_OPTION, native_of
from harness.bench import SHORT, Bench
from harness.calls import call
from harness.flow_networks import (
    OUTSIDER,
    flow_prompt,
)
from harness.spies import assert_near, distance, sizes_in, watch


@pytest.mark.parametrize("family", [OUTSIDER])
def test_a_model_outside_the_table_needs_its_size_and_says_what_is_off(bench, caplog):
    del bench.model.model_options[NATIVE_SIZE_OPTION]
    with pytest.raises(ValueError, match="native_size is needed"):
        bench.cascade()
    with pytest.raises(ValueError, match="tile_width and tile_height are needed"):
        bench.tiled()
    calls = watch(bench.model)
    with caplog.at_level(logging.WARNING):
        result = bench.cascade(recipe=Recipe(native_pixels=64))
    assert sizes_in(calls) == [(8, 8), (16, 16)]
    assert caplog.text.count("map reuse and windowed attention are off") == 1
    assert distance(bench.cascade(recipe=Recipe(native_pixels=64, cfg_high=3)), result) > 0.01
    calls.clear()
    bench.sample("MultiDiffusionTiledSampler", tile_width=64, tile_height=64)
    assert sizes_in(calls) == [(8, 8)]


@pytest.mark.parametrize(
    ("family", "pixels", "cell", "max_side"),
    [
        ("SD3", 1024, 8, 40),
        ("Flux", 1024, 8, None),
        ("Flux 2", 1024, 16, None),
        ("Qwen-Image", 1328, 8, None),
        ("Z-Image", 1024, 8, None),
        ("Wan", 960, 8, None),
    ],
)
def test_the_table(bench, pixels, cell, max_side):
    del bench.model.model_options[NATIVE_SIZE_OPTION]
    native = native_of(bench.model)
    assert (native.flow, native.pixels, native.cell) == (True, pixels, cell)
    assert native.max_side == max_side
    assert shifted(0.5, native.shift) == pytest.approx(
        bench.model.model.model_sampling.percent_to_sigma(0.5), abs=1e-3
    )


@pytest.mark.parametrize("family", ["Wan"])
@pytest.mark.parametrize(
    "latent",
    [
        {"samples": torch.zeros(1, 16, 3, 16, 16)},
        {"samples": torch.zeros(1, 64, 100), "type": "audio"},
        {"samples": torch.zeros(1, 8, 16, 100), "type": "audio"},
    ],
)
def test_video_and_audio_are_refused(latent, bench):
    calls = watch(bench.model)
    with pytest.raises(ValueError, match=r"latent_image .* video or audio"):
        bench.cascade(latent_image=latent)
    with pytest.raises(ValueError, match=r"latent_image .* video or audio"):
        bench.sample("MultiDiffusionTiledSampler", latent_image=latent)
    assert not calls


@pytest.mark.parametrize("family", ["Wan"])
def test_the_model_patches_refuse_video_under_any_sampler(bench):
    video = {"samples": torch.zeros(1, 16, 3, 16, 16)}
    for model in (bench.tiled(), bench.with_left_region(flow_prompt(3))):
        with pytest.raises(ValueError, match="video or audio"):
            bench.sample("KSampler", model=model, latent_image=video)


@pytest.mark.parametrize("family", ["SD3"])
def test_a_tile_past_the_position_table_is_refused(bench):
    with pytest.raises(ValueError, match=r"tile_width is 328.* to 320"):
        call("MultiDiffusionTiles", model=bench.model, tile_width=328)


@pytest.mark.parametrize("family", ["Flux"])
def test_a_style_bias_that_cannot_follow_tiles_is_refused(bench):
    biased = flow_prompt(1, attention_mask=torch.zeros(1, 8, 8), attention_mask_img_shape=(1, 1))
    with pytest.raises(ValueError, match="attn_bias cannot follow tiles"):
        bench.sample("KSampler", model=bench.tiled(), positive=biased)
    assert_near(bench.cascade(positive=biased), bench.cascade(), 1e-3)


@pytest.mark.parametrize("node_id", ["FreCaSSampler", "MultiDiffusionTiledSampler"])
def test_the_widgets_defaults_give_a_distilled_flow_model_its_own_settings(node_id):
    bench = Bench("Flux")
    given = {"vae": bench.vae, "recipe": SHORT} if node_id == "FreCaSSampler" else {}
    by_default = bench.sample(node_id, cfg=7.5, scheduler="karras", **given)
    assert torch.equal(by_default, bench.sample(node_id, cfg=1.0, **given))
    assert not torch.equal(by_default, bench.sample(node_id, cfg=7.4, **given))
