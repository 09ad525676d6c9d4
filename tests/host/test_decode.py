"""One-pass tiled VAE work."""

import pytest
import torch
from torch.nn.functional import avg_pool2d

from frecas.frecas_core import Codec, Size, tiled_codec
from frecas.nodes.host.vae import codec_of
from harness.calls import call
from harness.spies import assert_near


def latent(*shape):
    return {"samples": torch.randn(shape, generator=torch.Generator().manual_seed(0))}


def test_a_small_image_goes_through_in_one_piece(tiny_vae):
    given = {"samples": latent(2, 4, 9, 30), "vae": tiny_vae}
    assert_near(call("MultiDiffusionDecode", **given), call("VAEDecode", **given))


@pytest.mark.parametrize("wrap", ["none", "x", "both"])
@pytest.mark.parametrize("size", [(37, 50), (3, 200), (16, 17)])
def test_a_pointwise_codec_is_untouched(size, wrap):
    whole = Codec(torch.nn.PixelUnshuffle(2), torch.nn.PixelShuffle(2), cell=2)
    tiled, latents = tiled_codec(whole, whole.decode, wrap, 16), latent(2, 12, *size)["samples"]
    assert_near(tiled.decode(latents), whole.decode(latents))
    assert_near(tiled.encode(whole.decode(latents)), latents)


def test_one_pass_in_calls_no_larger_than_a_tile():
    sizes = []

    def decode(latents):
        sizes.append(Size.of(latents))
        return latents

    tiled = tiled_codec(Codec(decode, decode, 1), torch.nn.Identity(), tile=136)
    tiled.decode(torch.zeros(1, 1, 512, 512))
    assert max(map(max, sizes)) <= 136
    assert sum(size.area for size in sizes) < 1.15 * 512**2


@pytest.mark.parametrize("size", [(1, 300), (300, 1)])
def test_a_strip_one_cell_thick_goes_through_in_tiles(size, tiny_vae):
    images = call("MultiDiffusionDecode", samples=latent(1, 4, *size), vae=tiny_vae, tile_size=128)
    assert images.shape[1:3] == Size(*size).times(8)
    assert images.std() > 0.01


def test_tiles_of_unlike_content_keep_their_colours_in_the_real_vae(real_vae):
    image = torch.tensor([0.55, 0.7, 0.9]).view(1, 3, 1, 1).repeat(1, 1, 64, 320)
    image[..., 32:, :96] = avg_pool2d(latent(1, 3, 64, 192)["samples"], 2).sigmoid() * 0.6
    with torch.inference_mode():
        latents = codec_of(real_vae).encode(image)
        whole = codec_of(real_vae).decode(latents)
        ours = codec_of(real_vae, tile_pixels=128).decode(latents)
        alone = codec_of(real_vae).decode(latents[..., 24:])

    def sky_error(decoded):
        """Between two stretches of one flat sky, which lie in different tiles."""
        error = (decoded - whole)[0, :, :24].mean(1)
        return float((error[:, 16:64].mean(1) - error[:, 256:304].mean(1)).abs().max())

    assert sky_error(ours) < 2 / 255
    assert sky_error(torch.cat([whole[..., :192], alone], -1)) > 4 / 255


def test_the_wrap_comes_from_the_sampler(job, tiny_vae):
    samples = call("MultiDiffusionTiledSampler", wrap="x", **job)
    decoded = {
        wrap: call("MultiDiffusionDecode", samples=samples, vae=tiny_vae, wrap=wrap)
        for wrap in ("as sampled", "x", "none")
    }
    assert torch.equal(decoded["as sampled"], decoded["x"])
    assert not torch.equal(decoded["none"], decoded["x"])


def test_a_latent_of_another_vae(tiny_vae):
    with pytest.raises(ValueError, match="samples has the shape"):
        call("MultiDiffusionDecode", samples=latent(1, 16, 8, 8), vae=tiny_vae)
