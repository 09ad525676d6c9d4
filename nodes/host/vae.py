"""ComfyUI's VAE as the core's codec, and the check that it belongs to the model."""

import copy
import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NoReturn
from weakref import ref

import torch
from comfy import latent_formats
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ...frecas_core import Codec, Size, resize, tiled_codec
from ...frecas_core.checks import check_range
from ...frecas_core.codec import SPIKY_NORMS, each_image
from ...frecas_core.limits import check_area
from .doubling import folded_doubling
from .families import native_of
from .memory import device_for_pixels, encodes_whole, first_that_fits, vae_tile

SMALLER_TILES = (56, 32, 16)  # cells a side, to try when memory runs out
SD = "SD1.x and SD2.x"
# VAEs of these two kinds have the same shapes, and differ only in what their channels mean.
TWINS = {SD: latent_formats.SD15, "SDXL": latent_formats.SDXL}
# With its own kind's preview colours a VAE correlates at about 0.8, and with the other's at 0.3.
FITS, DOES_NOT_FIT = 0.7, 0.5


def codec_of(
    vae: VAE, wrap: str = "none", tile_pixels: int | None = None, pixels: float = math.inf
) -> Codec:
    """Given the most `pixels` that it will hold at once, it may leave results on the card."""
    cell = vae.spacial_compression_encode()
    tile, device = (tile_pixels or vae_tile(vae)) // cell, device_for_pixels(vae, pixels)

    def ways(first: int, exact: int = 0) -> Iterator[Codec]:
        yield _tiled(vae, device, wrap, first, exact)
        for side in SMALLER_TILES:
            if side < first:
                yield _tiled(vae, vae.output_device, wrap, side, exact)

    def encode(images: Tensor) -> Tensor:
        size = Size.of(images)
        may_be_tiled = size.area > (min(SMALLER_TILES) * cell) ** 2  # _kind_of's own image is not
        spiky = may_be_tiled and _kind_of(ref(vae)) == SD
        # Its true statistics take six times the work in tiles, and come free in one piece.
        whole = spiky and not tile_pixels and encodes_whole(vae, size)
        first = math.ceil(math.sqrt(size.area) / cell) if whole else tile
        exact = SPIKY_NORMS if spiky else 0
        return first_that_fits(ways(first, exact), lambda codec: codec.encode(images)).to(device)

    def decode(latents: Tensor) -> Tensor:
        return first_that_fits(ways(tile), lambda codec: codec.decode(latents))

    return Codec(encode, decode, cell)


def _tiled(vae: VAE, device: torch.device, wrap: str, side: int, exact: int) -> Codec:
    """Its results are on `device`."""
    codec = tiled_codec(_whole(vae, device), vae.first_stage_model, wrap, side, exact)
    return codec._replace(
        encode=lambda images: codec.encode(images.to(device)),
        decode=lambda latents: codec.decode(latents.to(device)),
    )


def _whole(vae: VAE, device: torch.device) -> Codec:
    """ComfyUI's own passes, with their results on `device`."""
    vae = copy.copy(vae)
    vae.output_device = device
    vae.encode_tiled_ = _out_of_memory  # a part of a tile would be measured as all of it

    def encode(images: Tensor) -> Tensor:
        return vae.encode(images.movedim(1, -1))

    def decode(latents: Tensor) -> Tensor:
        with folded_doubling(vae.first_stage_model):
            return vae.decode(latents).flatten(0, -4).movedim(-1, 1)

    return Codec(
        # A video VAE would take a batch for the frames of one film.
        encode=encode if vae.latent_dim == 2 else partial(each_image, encode),
        decode=decode,
        cell=vae.spacial_compression_encode(),
    )


def _out_of_memory(*_: Any) -> NoReturn:
    raise torch.OutOfMemoryError("The VAE ran out of memory while encoding.")


def decode(vae: VAE | None, latents: Tensor, wrap: str, tile_pixels: int | None) -> Tensor:
    vae = _present(vae)
    still = (vae.latent_channels, *[1] * (vae.latent_dim - 2))
    if latents.is_nested or latents.shape[1:-2] != still:
        raise ValueError(
            f"samples has the shape {tuple(latents.shape)}, which is not a still image of this "
            "vae. Connect the VAE of the model that made it, or for video use VAE Decode."
        )
    cell = vae.spacial_compression_encode()
    size = Size.of(latents).times(cell)
    check_area("samples", size)
    check_range("tile_size", tile_pixels, 16 * cell)
    images = codec_of(vae, wrap, tile_pixels, len(latents) * size.area).decode(latents)
    if images.device != vae.output_device:
        # New pages take longer to claim than to fill. Zeros claim them while the card still works.
        images = torch.zeros_like(images, device=vae.output_device).copy_(images)
    return images.movedim(1, -1)


def encode_colours(vae: VAE, colours: Tensor) -> Tensor:
    """The latent value of each (red, green, blue), from the middle of a flat image."""
    codec = codec_of(vae)
    flats = resize(colours[..., None, None], Size(8, 8).times(codec.cell), "nearest")
    return codec.encode(flats)[..., 2:-2, 2:-2].float().mean((-2, -1), keepdim=True)


def check_vae(vae: VAE | None, model: ModelPatcher) -> None:
    mend = "Connect the VAE of the model's own family, such as its checkpoint's."
    vae = _present(vae)
    own = model.get_model_object("latent_format")
    given = (vae.latent_channels, vae.latent_dim, vae.spacial_compression_encode())
    needed = (own.latent_channels, own.latent_dimensions, native_of(model).cell)
    if given != needed:
        shape = "{} channels in {} dimensions at {} px a cell".format
        raise ValueError(
            f"vae does not match the model: it has {shape(*given)}, and the model has "
            f"{shape(*needed)}. {mend}"
        )
    wanted = next((kind for kind, twin in TWINS.items() if isinstance(own, twin)), None)
    if wanted and (kind := _kind_of(ref(vae))) not in (None, wanted):
        raise ValueError(f"vae does not match the model: it is for {kind}, not {wanted}. {mend}")


def _present(vae: VAE | None) -> VAE:
    if vae is None or vae.first_stage_model is None:
        raise ValueError("vae is empty, as its checkpoint has none. Connect one from Load VAE.")
    return vae


@lru_cache(maxsize=8)
def _kind_of(weak: ref[VAE]) -> str | None:
    """Encode eight colours, and see whose previews get them back. None if it is not clear."""
    vae = _present(weak())
    if (vae.latent_channels, vae.latent_dim) != (4, 2):
        return None
    corners = torch.cartesian_prod(*[torch.tensor([0.15, 0.85])] * 3)
    swatches = resize(corners.T.reshape(1, 3, 2, 4), Size(32, 64), "nearest")
    latents = adaptive_avg_pool2d(codec_of(vae).encode(swatches).float().cpu(), (2, 4))
    scores = {}
    for kind, latent_format in TWINS.items():
        colours = latents[0].flatten(1).T @ torch.tensor(latent_format().latent_rgb_factors)
        pair = torch.stack([(colours - colours.mean(0)).flatten(), corners.flatten()])
        scores[kind] = float(pair.corrcoef()[0, 1])
    worst, best = sorted(scores, key=scores.__getitem__)
    return best if scores[best] > FITS and scores[worst] < DOES_NOT_FIT else None
