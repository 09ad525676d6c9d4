"""Shows what a cascade did on its way."""

import logging

from comfy.sd import VAE
from comfy_api.latest import io
from comfy_execution.graph_utils import ExecutionBlocker
from torch import Tensor

from ..frecas_core.checks import check_range
from ..frecas_core.heat import heat_map
from . import inputs
from .host.cascade import STAGES_KEY
from .host.sampling import WRAP_KEY, Latent
from .host.vae import decode


class FreCaSInspect(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSInspect",
            display_name="FreCaS Inspect",
            category="FreCaS",
            description="Shows each stage's image, and where the prompt acted on it.",
            inputs=[
                io.Latent.Input("samples", tooltip="From a FreCaS sampler."),
                inputs.vae("The model's own VAE."),
                *inputs.optional(
                    io.Int.Input(
                        "first_token",
                        default=1,
                        min=0,
                        tooltip="Where the heat map's part of the prompt begins. With CLIP, 1 is "
                        "the first word; commas count, and rare words take several tokens.",
                    ),
                    io.Int.Input(
                        "tokens", default=0, min=0, tooltip="How many to add up. 0: all the rest."
                    ),
                ),
            ],
            outputs=[
                io.Image.Output("stages", "stages", "Each stage's result.", is_output_list=True),
                io.Image.Output(
                    "heat_maps",
                    "heat_maps",
                    "Each attention map that a later stage reused. Yellow is most, blue least.",
                    is_output_list=True,
                ),
            ],
        )

    @classmethod
    def execute(
        cls, samples: Latent, vae: VAE, first_token: int = 1, tokens: int = 0
    ) -> io.NodeOutput:
        if STAGES_KEY not in samples:
            raise ValueError("samples has no stages. Connect the output of a FreCaS Sampler.")
        outcomes, wrap = samples[STAGES_KEY], samples.get(WRAP_KEY, "none")
        focus = {
            index: attention_to(outcome.focus, first_token, tokens)
            for index, outcome in enumerate(outcomes)
            if outcome.focus is not None
        }
        images = [decode(vae, outcome.latent, wrap, None) for outcome in outcomes]
        heat = [heat_map(images[i].movedim(-1, 1), focus[i]).movedim(1, -1) for i in focus]
        if not heat:
            logging.warning("FreCaS: no stage reused an attention map, so there is no heat map.")
        return io.NodeOutput(images, heat or ExecutionBlocker(None))


def attention_to(maps: Tensor, first_token: int, tokens: int) -> Tensor:
    check_range("first_token", first_token, 0, maps.shape[1] - 1)
    return maps[:, first_token:][:, : tokens or None].float().sum(1).cpu()
