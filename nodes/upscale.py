"""Enlarging an existing image."""

from dataclasses import replace
from typing import Any

import comfy.samplers
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..frecas_core import Recipe, Size
from ..frecas_core.limits import MAX_SIDE, check_area
from ..frecas_core.sizes import asked_size
from ..frecas_core.tiling import WRAPS
from ..frecas_core.upscale import USUAL_CHANGE
from . import inputs
from .host.defaults import CFG, suited_cfg
from .host.sampling import Conditioning, cfg_guider
from .host.upscale import upscale


class FreCaSUpscale(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        ksampler = {widget.id: widget for widget in inputs.ksampler()}
        return io.Schema(
            node_id="FreCaSUpscale",
            display_name="FreCaS Upscale",
            category="FreCaS",
            description="Enlarges an image and draws in new detail, keeping its layout and "
            "colours. It fits itself to the card's memory.",
            inputs=[
                inputs.model(),
                *inputs.prompts("What the image shows."),
                inputs.vae(),
                io.Image.Input("image", tooltip="Of any size, with or without alpha."),
                inputs.number("scale", 2, 0.1, 16, "How many times longer each side gets."),
                *inputs.optional(
                    inputs.number(
                        "change",
                        USUAL_CHANGE,
                        0,
                        1,
                        "How much may change. 0.25 keeps faces and text closer, 1 redraws small "
                        "things, and 0 only enlarges.",
                    ),
                    *(ksampler[name] for name in ("seed", "cfg", "sampler_name")),
                    size_input("width"),
                    size_input("height"),
                    io.Combo.Input(
                        "wrap",
                        list(WRAPS),
                        tooltip="Keeps opposite edges joined: x for a 360-degree panorama, both "
                        "for a texture.",
                    ),
                    io.UpscaleModel.Input(
                        "upscale_model", tooltip="Enlarges the image first, in place of bilinear."
                    ),
                ),
                inputs.recipe(),
            ],
            outputs=[io.Image.Output(tooltip="The image, at exactly the size asked for.")],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        positive: Conditioning,
        negative: Conditioning,
        vae: VAE,
        image: Tensor,
        scale: float,
        change: float = USUAL_CHANGE,
        seed: int = 0,
        cfg: float = CFG,
        sampler_name: str = "dpmpp_2m",
        width: int = 0,
        height: int = 0,
        wrap: str = "none",
        upscale_model: Any = None,
        recipe: Recipe | None = None,
    ) -> io.NodeOutput:
        if image.ndim != 4 or image.shape[-1] > 4 or not (image.numel() and image.isfinite().all()):
            raise ValueError(
                "image is empty, not finite or not an image. Connect a grey or RGB one."
            )
        pixels = asked_size(Size(*image.shape[1:3]), height, width, scale)
        check_area("With this scale, width and height the image", pixels)
        guider = cfg_guider(model, positive, negative, suited_cfg(model, cfg))
        sampler = comfy.samplers.sampler_object(sampler_name)
        recipe = replace(recipe or Recipe(), wrap=wrap)
        return io.NodeOutput(
            upscale(image, pixels, change, guider, sampler, seed, vae, recipe, upscale_model)
        )


def size_input(name: str) -> io.Input:
    tooltip = "In place of scale. If only one side is given, the other keeps the shape."
    return io.Int.Input(name, default=0, min=0, max=MAX_SIDE, tooltip=tooltip)
