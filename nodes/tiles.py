"""Tiles: as a model patch, as a sampler, and for decoding."""

import math
from typing import Any

import nodes
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from comfy_api.latest import io

from ..frecas_core import Size, Tiling
from ..frecas_core.checks import check_range
from ..frecas_core.tiling import OVERLAPS, WRAPS
from . import inputs
from .host.defaults import suited_cfg, suited_scheduler
from .host.families import native_of
from .host.sampling import WRAP_KEY, Latent, fit_latent
from .host.tiles import with_tiles
from .host.vae import decode

CATEGORY = "FreCaS/MultiDiffusion"


def tile_inputs() -> list[io.Input]:
    return [
        inputs.pixels("tile_width", "In pixels. 0: the size the model was trained on."),
        inputs.pixels("tile_height", "In pixels. 0: the size the model was trained on."),
        inputs.pixels("overlap", "The pixels that neighbouring tiles share. 0: the mode's own."),
    ]


def tile_options() -> list[io.Input]:
    return inputs.optional(
        io.Combo.Input(
            "mode",
            list(OVERLAPS),
            tooltip="fast: feathered tiles that shift at each step. paper: flat tiles that overlap "
            "by 7/8, at many times the cost.",
        ),
        io.Combo.Input(
            "wrap",
            list(WRAPS),
            tooltip="Joins opposite edges: x for a 360-degree panorama, both for a texture. "
            "Decode the result with MultiDiffusion Decode.",
        ),
    )


def tiled(
    model: ModelPatcher,
    tile_width: int,
    tile_height: int,
    overlap: int,
    mode: str = "fast",
    wrap: str = "none",
) -> ModelPatcher:
    native = native_of(model)
    width, height = tile_width or native.pixels, tile_height or native.pixels
    if not (width and height):
        raise ValueError(
            "tile_width and tile_height are needed, since the size that this model was trained on "
            "is not known. Set both to that size."
        )
    check_range("tile_width", width, 4 * native.cell, (native.max_side or math.inf) * native.cell)
    check_range("tile_height", height, 4 * native.cell, (native.max_side or math.inf) * native.cell)
    tile = Size(height // native.cell, width // native.cell)
    check_range("overlap", overlap, 0, min(tile) * native.cell - native.cell)
    return with_tiles(
        model, Tiling.of(tile, overlap // native.cell if overlap else None, mode, wrap)
    )


def sample_tiled(
    model: ModelPatcher,
    tile_width: int,
    tile_height: int,
    overlap: int,
    latent_image: Latent,
    cfg: float,
    scheduler: str,
    mode: str = "fast",
    wrap: str = "none",
    **ksampler: Any,
) -> Latent:
    model = tiled(model, tile_width, tile_height, overlap, mode, wrap)
    latent = fit_latent(model, latent_image, "latent_image")
    ksampler |= {"cfg": suited_cfg(model, cfg), "scheduler": suited_scheduler(model, scheduler)}
    return nodes.common_ksampler(model, latent=latent, **ksampler)[0] | {WRAP_KEY: wrap}


class MultiDiffusionTiles(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionTiles",
            display_name="MultiDiffusion Tiles",
            category=CATEGORY,
            description="Makes any sampler run the model on overlapping tiles, fused at each step.",
            inputs=[inputs.model(), *tile_inputs(), *tile_options()],
            outputs=[io.Model.Output(tooltip="For any sampler.")],
        )

    @classmethod
    def execute(cls, **given: Any) -> io.NodeOutput:
        return io.NodeOutput(tiled(**given))


class MultiDiffusionTiledSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionTiledSampler",
            display_name="MultiDiffusion Tiled Sampler",
            category=CATEGORY,
            description="KSampler on overlapping tiles, for panoramas, textures and large img2img.",
            inputs=[*inputs.ksampler(), *tile_inputs(), *tile_options()],
            outputs=[io.Latent.Output(tooltip="The finished latent.")],
        )

    @classmethod
    def execute(cls, **given: Any) -> io.NodeOutput:
        return io.NodeOutput(sample_tiled(**given))


class MultiDiffusionDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionDecode",
            display_name="MultiDiffusion Decode",
            category=CATEGORY,
            description="VAE Decode in one pass over tiles, for large or wrapped images.",
            inputs=[
                io.Latent.Input("samples", tooltip="The latent to decode."),
                inputs.vae("The model's own VAE."),
                *inputs.optional(
                    io.Combo.Input(
                        "wrap",
                        ["as sampled", *WRAPS],
                        tooltip="This pack's samplers note the wrap in the latent. After any other "
                        "sampler, choose it here.",
                    ),
                    inputs.pixels("tile_size", "A tile's side. 0: up to 1088 px."),
                ),
            ],
            outputs=[io.Image.Output(tooltip="The image.")],
        )

    @classmethod
    def execute(
        cls, samples: Latent, vae: VAE, wrap: str = "as sampled", tile_size: int = 0
    ) -> io.NodeOutput:
        wrap = samples.get(WRAP_KEY, "none") if wrap == "as sampled" else wrap
        return io.NodeOutput(decode(vae, samples["samples"], wrap, tile_size or None))
