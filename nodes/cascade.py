"""The cascade in one node."""

from typing import Any

import comfy.samplers
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from comfy_api.latest import io
from comfy_extras.nodes_custom_sampler import Noise_RandomNoise
from torch import Tensor

from ..frecas_core import Recipe
from . import inputs
from .host.cascade import sample_cascade
from .host.defaults import suited_cfg, suited_scheduler
from .host.sampling import Conditioning, Latent, cfg_guider, schedule


class FreCaSSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSSampler",
            display_name="FreCaS Sampler",
            category="FreCaS",
            description="KSampler for images larger than the model was trained for. It draws at "
            "the model's own size, then grows the image in stages.",
            inputs=[
                *inputs.ksampler(
                    steps="The steps you would use at the model's own size. The first stage "
                    "takes those down to its exit level; later stages take a few of their own."
                ),
                inputs.vae(),
                inputs.recipe(),
            ],
            outputs=[io.Latent.Output(tooltip="The finished latent, at the size of latent_image.")],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        seed: int,
        steps: int,
        cfg: float,
        sampler_name: str,
        scheduler: str,
        positive: Conditioning,
        negative: Conditioning,
        latent_image: Latent,
        denoise: float,
        vae: VAE,
        recipe: Recipe | None = None,
    ) -> io.NodeOutput:
        result, _ = sample_cascade(
            Noise_RandomNoise(seed),
            cfg_guider(model, positive, negative, suited_cfg(model, cfg)),
            comfy.samplers.sampler_object(sampler_name),
            schedule(model, steps, sampler_name, suited_scheduler(model, scheduler), denoise),
            latent_image,
            vae,
            recipe,
        )
        return io.NodeOutput(result)


class FreCaSSamplerCustom(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSSamplerCustom",
            display_name="FreCaS Sampler (Custom)",
            category="FreCaS",
            description="FreCaS Sampler with your own noise, guider, sampler and sigmas.",
            inputs=[
                io.Noise.Input("noise", tooltip="For the first stage. Its seed sets later ones."),
                io.Guider.Input("guider", tooltip="Any guider, such as CFGGuider or BasicGuider."),
                io.Sampler.Input("sampler", tooltip="The solver of every stage."),
                io.Sigmas.Input("sigmas", tooltip="A whole schedule for the model's own size."),
                io.Latent.Input("latent_image", tooltip="Empty, or an image, at the final size."),
                inputs.vae(),
                inputs.recipe(),
            ],
            outputs=[
                io.Latent.Output("output", "output", "The latent at the last of the sigmas."),
                io.Latent.Output("denoised", "denoised_output", "The last clean prediction."),
            ],
        )

    @classmethod
    def execute(
        cls,
        noise: Any,
        guider: comfy.samplers.CFGGuider,
        sampler: comfy.samplers.Sampler,
        sigmas: Tensor,
        latent_image: Latent,
        vae: VAE,
        recipe: Recipe | None = None,
    ) -> io.NodeOutput:
        return io.NodeOutput(
            *sample_cascade(noise, guider, sampler, sigmas, latent_image, vae, recipe)
        )
