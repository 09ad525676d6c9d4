"""Stages that are tiled: for lack of memory, for a thin shape, or by MultiDiffusion Tiles."""

import logging
import re

import pytest
import torch

from frecas.frecas_core import Recipe, Size
from frecas.frecas_core.guidance import BandGuidance
from frecas.nodes.host.maps import MapExchange
from harness.calls import call, empty
from harness.cards import on_card, run_out
from harness.networks import TINY_VAE, build_vae
from harness.spies import progress_hook, sizes_in, watch


@pytest.fixture
def vae():
    return build_vae(**TINY_VAE)


@pytest.fixture
def cascade(job, vae):
    given = job | {"vae": vae, "latent_image": empty(256, 256), "steps": 4}
    return lambda **changes: call("FreCaSSampler", **given | changes)


def test_a_stage_that_does_not_fit_is_tiled_and_the_console_says_how_to_pin_it(
    cascade, model, vae, caplog
):
    calls = watch(model)
    on_card(model, vae, 20)
    with caplog.at_level(logging.INFO):
        small = cascade()["samples"]
    assert sizes_in(calls) == [(8, 8), (16, 16), (18, 18)]
    assert "4 tiles of 144x144" in caplog.text
    on_card(model, vae)
    assert not torch.allclose(cascade()["samples"], small, atol=0.01)
    assert sizes_in(calls)[-1] == (32, 32)
    pins = {name: int(value) for name, value in re.findall(r"(\w*tile_size) (\d+)", caplog.text)}
    pinned = cascade(recipe=call("FreCaSRecipe", **pins))["samples"]
    assert (pinned - small).norm() < 1e-3 * small.norm()


def test_bands_are_split_on_the_fused_canvas(cascade, monkeypatch):
    sizes, split = set(), BandGuidance.beyond_cfg

    def spy(self, cond, *args):
        sizes.add(Size.of(cond))
        return split(self, cond, *args)

    monkeypatch.setattr(BandGuidance, "beyond_cfg", spy)
    cascade(recipe=Recipe(tile_pixels=80))
    assert sizes == {(16, 16), (32, 32)}


def test_a_tiled_stage_passes_on_the_maps_of_the_last_whole_one(cascade, monkeypatch):
    given, attach = [], MapExchange.attach

    def spy(self, guider):
        given.append({Size.of(maps) for maps in self.stored.values()})
        attach(self, guider)

    monkeypatch.setattr(MapExchange, "attach", spy)
    cascade(recipe=Recipe(tile_pixels=80))
    assert given == [set(), {(8, 8)}, {(8, 8)}]


def test_out_of_memory_redoes_only_that_stage_in_smaller_calls(cascade, model):
    calls, bar = watch(model), []
    cascade()
    earlier = [c.x for c in calls if c.size in ((8, 8), (16, 16))]
    calls.clear()
    with (
        run_out(model.model.diffusion_model, 19),
        progress_hook(lambda value, total, *_, **__: bar.append((value, total))),
    ):
        result = cascade()
    assert all(map(torch.equal, earlier, (c.x for c in calls)))
    assert calls[len(earlier)].size == (32, 32)
    assert Size(*calls[-1].size).area <= 19**2
    assert (8, 8) not in sizes_in(calls[len(earlier) :])
    assert result["samples"].isfinite().all()
    assert bar[-1][0] == bar[-1][1]


@pytest.mark.parametrize("at_call", [0, 1, 4, 9])
def test_one_error_anywhere_in_the_network_still_gives_an_image(at_call, cascade, model):
    with run_out(model.model.diffusion_model, at_call=at_call):
        result = cascade()
    assert result["frecas_stages"][0].stage.tiling is None
    assert result["samples"].shape == (1, 4, 32, 32)
    assert result["samples"].isfinite().all()


def test_a_card_that_takes_nothing_gets_the_error(cascade, model):
    with run_out(model.model.diffusion_model, 1), pytest.raises(torch.OutOfMemoryError):
        cascade()


@pytest.mark.parametrize("fault", [{"at_call": 0}, {"at_call": 1}, {"cells": 17}])
@pytest.mark.parametrize(("part", "cell"), [("decoder", 1), ("encoder", 8)])
def test_out_of_memory_in_the_vae_still_gives_an_image(part, cell, fault, cascade, vae):
    fault = {name: value * cell if name == "cells" else value for name, value in fault.items()}
    with run_out(getattr(vae.first_stage_model, part), **fault):
        image = call("MultiDiffusionDecode", samples=cascade(), vae=vae)
    assert image.shape == (1, 256, 256, 3)
    assert image.isfinite().all()


def test_what_cannot_follow_tiles_stays_whole_or_is_refused_at_once(cascade, model, vae):
    from comfy_extras.nodes_sag import SelfAttentionGuidance

    calls = watch(model)
    on_card(model, vae, 20)
    guided = SelfAttentionGuidance.execute(model, 0.5, 2.0)[0]
    with pytest.raises(ValueError, match="SelfAttentionGuidance cannot follow tiles"):
        cascade(model=guided, recipe=Recipe(tile_pixels=144))
    assert not calls
    cascade(model=guided)
    assert calls[-1].size == (32, 32)


@pytest.mark.parametrize("pixels", [(1024, 128), (128, 1024)])
def test_a_thin_target_starts_as_a_panorama(pixels, cascade, model):
    calls = watch(model)
    first, last = cascade(latent_image=empty(*pixels))["frecas_stages"]
    assert sorted(first.stage.size) == [8, 64]
    assert calls[0].size == (8, 8)
    assert last.latent.shape[-2:] == (pixels[1] // 8, pixels[0] // 8)


def test_a_model_with_tiles_draws_its_first_stage_whole(cascade, model):
    calls = watch(model)
    cascade(model=call("MultiDiffusionTiles", model=model), latent_image=empty(192, 64))
    assert sizes_in(calls) == [(4, 12), (8, 8)]


def test_a_wrap_reaches_the_decoder(cascade, model):
    tiles = call("MultiDiffusionTiles", model=model, tile_width=160, tile_height=160, wrap="x")
    result = cascade(model=tiles)
    assert result["multidiffusion_wrap"] == "x"
    assert {outcome.stage.tiling.wrap for outcome in result["frecas_stages"]} == {"x"}
