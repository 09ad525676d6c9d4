"""The node that sets a cascade's recipe."""

import re
from collections.abc import Callable

from comfy_api.latest import io

from ..frecas_core import Recipe
from ..frecas_core.presets import PRESETS
from ..frecas_core.recipe import MAX_STAGES, UPSCALE_METHODS
from . import inputs

SELF_ATTENTION = {"preset": None, "windowed": True, "full": False}
GUIDANCE_PEAKS = {"preset": None, "capped": True, "free": False}


class FreCaSRecipe(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        each = "One value, or one for each time the image grows, as in '{}'. Empty: the preset's."
        return io.Schema(
            node_id="FreCaSRecipe",
            display_name="FreCaS Recipe",
            category="FreCaS",
            description="Chooses a preset for the cascade, and overrides any part of it.",
            inputs=[
                io.Combo.Input(
                    "preset",
                    list(PRESETS),
                    tooltip="fast: few late steps, windowed attention. paper: as published.",
                ),
                *inputs.optional(
                    inputs.pixels(
                        "native_size", "The side the model was trained on. 0: its family's."
                    ),
                    io.Int.Input(
                        "stages",
                        default=0,
                        min=0,
                        max=MAX_STAGES,
                        tooltip="How many sizes, the first included. 0: about double each time.",
                    ),
                    io.String.Input(
                        "exit_sigmas",
                        default="",
                        tooltip="The noise level L at which a stage hands over; higher lets the "
                        "next one change more. A flow model's are below 1. "
                        + each.format("1.16, 0.57"),
                    ),
                    io.String.Input(
                        "late_steps",
                        default="",
                        tooltip=f"The steps of the stages after the first. {each.format('4, 8')}",
                    ),
                    inputs.number(
                        "gamma", -1, -1, 8, "How much noise grows with size. Below 0: the preset's."
                    ),
                    inputs.number(
                        "cfg_high",
                        0,
                        0,
                        200,
                        "Guidance on new, fine detail (w_h). 0: follows cfg. On Flux at cfg 1 it "
                        "raises the embedded guidance: 1 not at all, 35 as usual.",
                    ),
                    inputs.number(
                        "map_weight",
                        -1,
                        -1,
                        1,
                        "How firmly attention maps hold the layout (w_c). Below 0: the preset's.",
                    ),
                    io.Combo.Input(
                        "upscale_method",
                        list(UPSCALE_METHODS),
                        tooltip="How the pixels are enlarged.",
                    ),
                    io.Combo.Input(
                        "self_attention",
                        list(SELF_ATTENTION),
                        tooltip="Above native size, windowed keeps the cost linear in area.",
                    ),
                    inputs.pixels(
                        "tile_size",
                        "A stage with more area than this square is tiled. 0: what the card can "
                        "take. Set it to get the same image on any card.",
                    ),
                    inputs.pixels("vae_tile_size", "The same for the VAE. 0: up to 1088 px."),
                    io.Combo.Input(
                        "guidance_peaks",
                        list(GUIDANCE_PEAKS),
                        tooltip="capped keeps cfg_high from burning edges. free is as published.",
                    ),
                ),
            ],
            outputs=[inputs.RecipeSocket.Output("recipe", "recipe", "For a FreCaS sampler.")],
        )

    @classmethod
    def execute(
        cls,
        preset: str,
        native_size: int = 0,
        stages: int = 0,
        exit_sigmas: str = "",
        late_steps: str = "",
        gamma: float = -1,
        cfg_high: float = 0,
        map_weight: float = -1,
        upscale_method: str = "bilinear",
        self_attention: str = "preset",
        tile_size: int = 0,
        vae_tile_size: int = 0,
        guidance_peaks: str = "preset",
    ) -> io.NodeOutput:
        return io.NodeOutput(
            Recipe(
                preset,
                native_pixels=native_size or None,
                stages=stages or None,
                exit_sigmas=parse_list("exit_sigmas", exit_sigmas, float, "1.16, 0.57"),
                late_steps=parse_list("late_steps", late_steps, int, "4, 8"),
                gamma=None if gamma < 0 else gamma,
                cfg_high=cfg_high or None,
                map_weight=None if map_weight < 0 else map_weight,
                upscale_method=upscale_method,
                windowed=SELF_ATTENTION[self_attention],
                tile_pixels=tile_size or None,
                vae_tile_pixels=vae_tile_size or None,
                capped=GUIDANCE_PEAKS[guidance_peaks],
            )
        )


def parse_list[T](name: str, text: str, kind: Callable[[str], T], example: str) -> tuple[T, ...]:
    """Numbers between commas, semicolons or spaces. '1,5' may be one or two, so it is refused."""
    mend = f"Write numbers as in '{example}', or leave it empty."
    if kind is float and re.search(r"(?<![\d.])\d+,\d", text):
        raise ValueError(f"{name} is {text!r}, which may have a decimal comma. {mend}")
    try:
        return tuple(map(kind, re.findall(r"[^\s,;\[\]\ufeff]+", text)))
    except ValueError:
        raise ValueError(f"{name} is {text!r}, which is not such a list. {mend}") from None
