"""The statistics that a VAE's tiles share: the mosaic's estimate, and the true ones."""

import gc
import random
import weakref

import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool2d

from frecas.frecas_core import Codec, Size, tiled_codec
from frecas.frecas_core.mosaic import Mosaic, mosaic_of
from frecas.frecas_core.norms import shared_norms
from frecas.frecas_core.tiling import WRAPS
from frecas.nodes.host.vae import check_vae, codec_of
from harness.cards import on_card, run_out
from harness.networks import randomise
from harness.spies import assert_near
from small_model.network import load_vae


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def all_of(x):
    return Mosaic(x, *torch.ones(2, *Size.of(x)))


@pytest.fixture
def norm():
    return nn.GroupNorm(2, 6).requires_grad_(False)


@pytest.mark.parametrize("frames", [(), (2,)])
def test_a_part_is_normalised_as_the_whole_until_the_end(frames, norm):
    x = noise(1, 6, *frames, 8, 8).cumsum(-1)
    norm.weight.copy_(noise(6))
    whole, alone = norm(x), norm(x[..., :3])
    with shared_norms([norm], 3 / 8) as shared:
        shared.survey(norm, all_of(x))
        assert_near(norm(x[..., :3]), whole[..., :3])
    assert torch.equal(norm(x[..., :3]), alone)
    assert not norm._forward_pre_hooks


def test_what_the_mosaic_missed_stays_bounded(norm):
    x = noise(1, 6, 64, 64)
    with shared_norms([norm], 1 / 4) as shared:
        shared.survey(norm, all_of(x / 1000))
        assert float(norm(x).square().mean()) == pytest.approx(4, rel=0.05)


def test_a_spike_in_a_margin_does_not_get_through(norm):
    x, weight, results = noise(1, 6, 8, 8), torch.ones(8, 8), []
    x[..., 0, 0], weight[0, 0] = 1000, 0
    with shared_norms([norm], 1) as shared:
        shared.survey(lambda x: results.append(norm(x)), all_of(x)._replace(weight=weight))
    assert results[0].abs().max() < 5


@pytest.mark.parametrize("cell", [1, 8])
def test_a_mosaic_finds_a_speck_and_gives_it_its_share(cell):
    image = torch.zeros(1, 3, 120 * cell, 100 * cell)
    image[..., 40 * cell : 44 * cell, 12 * cell : 16 * cell] = 1
    values, weight, _ = mosaic_of(image, cell, across=3)
    mean = (avg_pool2d(values, cell)[0, 0] * weight).sum() / weight.sum()
    assert float(mean) == pytest.approx(float(image.mean()), rel=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_a_mosaic_of_any_image_counts_each_cell_once(seed):
    chance = random.Random(seed)
    canvas, cell = Size(chance.randint(1, 40), chance.randint(17, 60)), chance.choice([1, 8])
    image = noise(1, 3, *canvas.times(cell), seed=seed)
    values, weight, inside = mosaic_of(image, cell, chance.randint(1, 7), chance.choice([*WRAPS]))
    assert Size.of(values) == Size.of(weight).times(cell)
    assert float(weight.sum()) == pytest.approx(canvas.area, rel=1e-4)
    assert inside[weight > 0].all()


@pytest.mark.parametrize("corner", [(0, 0), (0, -1), (-1, 0), (-1, -1)])
def test_a_spot_in_a_corner_meets_the_same_padding_in_the_mosaic(corner):
    network = randomise(
        nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in "ab"), nn.GroupNorm(2, 4))
    )
    latent = torch.zeros(1, 4, 43, 63)
    latent[..., corner[0], corner[1]] = 100
    tiled = tiled_codec(Codec(network, network, 1), network, tile=48)
    assert_near(tiled.decode(latent), network(latent), 1e-3)


@pytest.mark.parametrize("wrap", ["none", "x", "both"])
@pytest.mark.parametrize("seed", range(4))
def test_exact_norms_give_what_one_piece_gives(seed, wrap):
    layers = [nn.Conv2d(3, 6, 1), nn.GroupNorm(2, 6), nn.SiLU(), nn.Conv2d(6, 6, 2, stride=2)]
    network = randomise(nn.Sequential(*layers, nn.GroupNorm(3, 6)), seed)
    images = noise(2, 3, 40 + 14 * seed, 90, seed=seed) ** 5
    exact, estimated = (
        tiled_codec(Codec(network, network, 2), network, wrap, 16, count).encode(images)
        for count in (12, 0)
    )
    assert_near(exact, network(images), 1e-3)
    assert not torch.allclose(estimated, exact, atol=0.1)


@torch.inference_mode()
def test_a_pass_that_ends_early_frees_its_activations_at_once(tiny_vae):
    network, seen = tiny_vae.first_stage_model, []
    codec = Codec(lambda images: tiny_vae.encode(images.movedim(1, -1)), tiny_vae.decode, 8)
    first = network.encoder.conv_in
    gc.disable()
    try:
        with first.register_forward_hook(lambda _, __, out: seen.append(weakref.ref(out))):
            tiled_codec(codec, network, tile=16, exact=2).encode(torch.zeros(1, 3, 128, 192))
        assert [one() is None for one in seen] == [True] * (1 + 4 * 2)
    finally:
        gc.enable()


@pytest.fixture
def sd(model, monkeypatch):
    """SD1.x's VAE, given a quick encoder once its kind is known, and the sizes that one sees."""
    vae = load_vae()
    vae.first_stage_model.requires_grad_(False)
    check_vae(vae, model)
    monkeypatch.setattr("frecas.nodes.host.memory.VAE_TILES", (192,))
    on_card(model, vae)
    encoder, sizes = randomise(nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.GroupNorm(2, 8))), []
    encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(Size.of(inputs[0])))
    vae.first_stage_model.encoder = encoder
    return vae, sizes


@pytest.mark.parametrize("hindrance", ["a small card", "a pinned tile", "no memory left"])
def test_sd_encodes_whole_if_it_can_and_else_with_true_statistics(hindrance, sd):
    (vae, sizes), image = sd, noise(1, 3, 320, 400).sigmoid() ** 8
    whole = codec_of(vae).encode(image)
    assert sizes == [(320, 400)]
    if hindrance == "a small card":
        vae.memory_used_encode = lambda shape, _: 2**60 if shape[-1] > 192 else 1
    if hindrance == "no memory left":
        run_out(vae.first_stage_model.encoder, at_call=0)
    tiled = codec_of(vae, tile_pixels=192 if hindrance == "a pinned tile" else None)
    assert_near(tiled.encode(image), whole, 1e-3)
    assert sizes[-1].area <= 256**2
