"""The table of model families."""

import logging
from typing import NamedTuple

import comfy.latent_formats
import comfy.model_sampling
from comfy.model_base import BaseModel
from comfy.model_patcher import ModelPatcher

from ...frecas_core import Native

NATIVE_SIZE_OPTION = "frecas_native_size"  # a loader may set this model option, in pixels


class Transformer(NamedTuple):
    """How a family lays out its tokens: the text, then the image, then any references."""

    patch: int  # cells along a token
    rope: str | None  # the layer that turns positions into rotations
    centred: bool = False  # positions count from the image's centre, and the text's from its edge
    multiple: int = 1  # the image is padded to a multiple of this many tokens
    references_last: bool = True


class Family(NamedTuple):
    native_pixels: int
    transformer: Transformer | None = None  # None for a UNet
    shift: float = 3  # of its schedule at native size, under flow sampling
    flow_presets: str = "flow"
    presets: str = "sdxl"  # under any other sampling
    native_pixels_v: int | None = None  # of its v-prediction checkpoints, if they differ


# By the name of ComfyUI's config class, which a host may lack. Subclasses share their parent's row.
FAMILIES = {
    "SD15": Family(512, presets="sd"),
    "SD20": Family(512, presets="sd", native_pixels_v=768),
    "SDXL": Family(1024),
    "SDXLRefiner": Family(1024),
    "SD3": Family(1024, Transformer(2, None), flow_presets="sd3"),
    "Flux": Family(1024, Transformer(2, "pe_embedder"), shift=3.16),
    "FluxSchnell": Family(1024, Transformer(2, "pe_embedder"), shift=1),
    "Flux2": Family(1024, Transformer(1, "pe_embedder"), shift=7.54),
    "QwenImage": Family(1328, Transformer(2, "pe_embedder", centred=True), shift=3.16),
    "ZImage": Family(1024, Transformer(2, "rope_embedder", multiple=32, references_last=False)),
    "ZImagePixelSpace": None,
    "WAN21_T2V": Family(960, Transformer(2, "rope_embedder"), shift=8),
}
NOT_FOR_IMAGES = {
    *("SD_X4Upscaler", "LotusD", "Stable_Zero123", "SVD_img2vid", "Stable_Cascade_C", "ACEStep"),
}
# The pixels along a cell, for hosts whose latent formats do not say.
CELLS = {"Flux2": 16, "Wan22": 16, "HunyuanVideo15": 16}
CELLS |= {"HunyuanImage21": 32, "LTXV": 32, "ChromaRadiance": 1}


def family_of(model: BaseModel) -> Family | None:
    """None for a model that is not in the table."""
    lineage = [kind.__name__ for kind in type(model.model_config).__mro__]
    if NOT_FOR_IMAGES.intersection(lineage) or model.latent_format.latent_dimensions < 2:
        raise ValueError(
            f"model is {lineage[0]}, a family that is not supported: it does not draw still images "
            "from a prompt in its VAE's latent space. Connect one that does, such as SDXL or Flux."
        )
    return next((FAMILIES[name] for name in lineage if name in FAMILIES), None)


def native_of(model: ModelPatcher) -> Native:
    """Its pixels are 0 if they are not known."""
    sampling, space = map(model.get_model_object, ("model_sampling", "latent_format"))
    like_sd = isinstance(space, comfy.latent_formats.SD15)
    family = family_of(model.model) or Family(0, presets="sd" if like_sd else "sdxl")
    flow = isinstance(sampling, comfy.model_sampling.CONST)
    predicts_v = isinstance(sampling, comfy.model_sampling.V_PREDICTION)
    pixels = (predicts_v and family.native_pixels_v) or family.native_pixels
    table = model.model.model_config.unet_config.get("pos_embed_max_size")
    return Native(
        family.flow_presets if flow else family.presets,
        model.model_options.get(NATIVE_SIZE_OPTION, pixels),
        getattr(space, "spacial_downscale_ratio", CELLS.get(type(space).__name__, 8)),
        family.shift,
        table * family.transformer.patch if table and family.transformer else None,
    )


def say_what_is_off(model: ModelPatcher) -> None:
    if family_of(model.model) is None:
        logging.warning(
            "FreCaS: %s is not a family whose attention is known, so map reuse and windowed "
            "attention are off. Stages, FA-CFG and tiles work as usual.",
            type(model.model.model_config).__name__,
        )
