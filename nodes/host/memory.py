"""How large a call the card can take, and what to do when it turns out not to.

Choices go by the card's total memory. Free memory changes from run to run, and the image would too.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import torch
from comfy import model_management
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE

from ...frecas_core import Size
from ...frecas_core.codec import TILE_PIXELS

LARGEST_CALL = 4096  # pixels a side; more would take memory, and gain nothing
NATIVE_SIDES = (1.25, 2.25, 4, 8)  # few, so that most cards choose alike; a quarter is overlap
VAE_TILES = (448, 576, 768, TILE_PIXELS)
PIXEL_BYTES, PIXELS_SHARE = 16, 1 / 20  # an image while its tiles are fused; its part of the card


def network_tile(model: ModelPatcher, native_side: int, cell: int, batch: int) -> int:
    """The side in pixels of the largest call that fits, with one prompt at a time."""
    total = _usable(model)
    # Weights that do not fit are streamed, which costs less than tiles so small that they stray.
    room = max(total - model.model_size(), total / 3)

    def fits(pixels: int) -> bool:
        return model.model.memory_required([batch, 1, pixels // cell, pixels // cell]) < room

    sides = [math.ceil(native_side * times) * cell for times in NATIVE_SIDES]
    return _largest([sides[0], *(min(side, LARGEST_CALL) for side in sides)], fits)


def vae_tile(vae: VAE) -> int:
    """The side in pixels of the largest tile that decodes."""
    room = _usable(vae.patcher)

    def fits(pixels: int) -> bool:
        side = pixels // vae.spacial_compression_encode()
        shape = [1, vae.latent_channels, *[1] * (vae.latent_dim - 2), side, side]
        return vae.memory_used_decode(shape, vae.vae_dtype) < room

    return _largest(VAE_TILES, fits)


def encodes_whole(vae: VAE, pixels: Size) -> bool:
    needed = vae.memory_used_encode([1, 3, *pixels], vae.vae_dtype)
    return pixels.area <= LARGEST_CALL**2 and needed < _usable(vae.patcher)


def device_for_pixels(vae: VAE, count: float) -> torch.device:
    """Images are fused and resized on a CUDA or ROCm card, if they leave it room."""
    fits = count * PIXEL_BYTES < _usable(vae.patcher) * PIXELS_SHARE
    return vae.device if fits and vae.device.type == "cuda" else vae.output_device


def first_that_fits[Way, Result](ways: Iterable[Way], attempt: Callable[[Way], Result]) -> Result:
    """Try each way until one does not run out of memory. The last one's error is raised."""
    remaining = iter(ways)
    way = next(remaining)
    while True:
        try:
            return attempt(way)
        except Exception as error:
            if not _is_out_of_memory(error) or (following := next(remaining, None)) is None:
                raise
            way = following
        # Only here, past the handler, has the traceback let go of its tensors.
        logging.warning("FreCaS: out of memory. Trying again with less at a time.")
        model_management.unload_all_models()
        model_management.soft_empty_cache()


def _is_out_of_memory(error: Exception) -> bool:
    newer_test = getattr(model_management, "is_oom", None)
    return newer_test(error) if newer_test else isinstance(error, model_management.OOM_EXCEPTION)


@cache
def total_memory(device: torch.device) -> int:
    """Kept, since a driver can take a millisecond to answer."""
    return model_management.get_total_memory(device)


def _usable(patcher: ModelPatcher) -> float:
    return total_memory(patcher.load_device) - model_management.extra_reserved_memory()


def _largest(sides: Sequence[int], fits: Callable[[int], bool]) -> int:
    return max(filter(fits, sides), default=sides[0])
