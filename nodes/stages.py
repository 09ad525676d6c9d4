"""The cascade's parts as nodes, for stages that are wired by hand."""

import math

import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from comfy_api.latest import io

from ..frecas_core import BandGuidance, Size, late_sigmas, transition
from ..frecas_core.checks import check_range
from ..frecas_core.guidance import PAPER_CFG_HIGH
from ..frecas_core.levels import Spacing
from ..frecas_core.planner import checked_entry
from ..frecas_core.presets import PRESETS
from ..frecas_core.recipe import MAX_STEPS, UPSCALE_METHODS
from ..frecas_core.sizes import asked_size
from . import inputs
from .host.attention import window_attention
from .host.families import family_of, native_of, say_what_is_off
from .host.guidance import guide_by_band
from .host.hooks import copy_guider
from .host.sampling import Conditioning, Latent, cfg_guider, fit_latent
from .host.stages import record_maps, renoise, with_maps
from .host.vae import check_vae, codec_of

CATEGORY = "FreCaS/stages by hand"


def exit_level() -> io.Input:
    return inputs.number("sigma", 0.572, 0.03, 10, "The stage's last sigma above 0, its level L.")


class FreCaSTransition(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSTransition",
            display_name="FreCaS Transition",
            category=CATEGORY,
            description="Enlarges a stage's result through pixels, and gives the next sigmas.",
            inputs=[
                inputs.model(),
                inputs.vae(),
                io.Latent.Input("latent", tooltip="The stage's clean result: its denoised_output."),
                inputs.pixels("width", "Of the next stage. 0: keep the shape, or double."),
                inputs.pixels("height", "Of the next stage. 0: keep the shape, or double."),
                exit_level(),
                inputs.number("gamma", 1.5, 0, 8, "How much noise grows with size."),
                *inputs.optional(
                    io.Int.Input(
                        "steps", default=6, min=1, max=MAX_STEPS, tooltip="Of the next stage."
                    ),
                    inputs.number(
                        "next_exit_sigma", 0, 0, 10, "Where the next stage ends. 0: it is the last."
                    ),
                    io.Combo.Input(
                        "spacing",
                        [preset.spacing for preset in PRESETS.values()],
                        tooltip="karras as in the fast preset, or even timesteps as in the paper.",
                    ),
                    io.Combo.Input(
                        "upscale_method",
                        list(UPSCALE_METHODS),
                        tooltip="How the pixels are enlarged.",
                    ),
                    inputs.seed("For the renoised output only."),
                ),
            ],
            outputs=[
                io.Latent.Output("clean", "clean", "Sample it with RandomNoise and these sigmas."),
                io.Sigmas.Output("sigmas", "sigmas", "The next stage's levels, from F down."),
                io.Latent.Output("renoised", "renoised", "Or sample this with DisableNoise."),
            ],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        vae: VAE,
        latent: Latent,
        width: int,
        height: int,
        sigma: float,
        gamma: float,
        steps: int = 6,
        next_exit_sigma: float = 0,
        spacing: Spacing = "karras",
        upscale_method: str = "bilinear",
        seed: int = 0,
    ) -> io.NodeOutput:
        check_vae(vae, model)
        latent, native = fit_latent(model, latent, "latent"), native_of(model)
        before = Size.of(latent["samples"])
        size = asked_size(before, height // native.cell, width // native.cell, scale=2)
        scale, exit_sigma = math.sqrt(size.area / before.area), next_exit_sigma or None
        entry = checked_entry(sigma, scale, gamma, exit_sigma, native.flow)
        levels = late_sigmas(entry, steps, spacing, exit_sigma, native.flow, native.shift)
        pixels = len(latent["samples"]) * max(size.area, before.area) * native.cell**2
        grown = transition(latent["samples"], size, codec_of(vae, pixels=pixels), upscale_method)
        clean = {**latent, "samples": grown.to(vae.output_device)}
        noisy = {**clean, "samples": renoise(model, clean, entry, seed)}
        return io.NodeOutput(clean, torch.tensor(levels), noisy)


class FreCaSGuider(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSGuider",
            display_name="FreCaS Guider",
            category=CATEGORY,
            description="Frequency-aware CFG: guides the detail that is new in this stage harder.",
            inputs=[
                inputs.model(),
                *inputs.prompts(),
                inputs.number(
                    "cfg_low", 7.5, 0, 100, "For what the last stage had: the usual cfg."
                ),
                inputs.number("cfg_high", 35, 0, 200, "For new, fine detail. 0: follows cfg_low."),
                inputs.number("scale", 2, 1, 16, "This stage's side over the previous one's."),
                *inputs.optional(
                    io.Combo.Input(
                        "guidance_peaks",
                        ["free", "capped"],
                        tooltip="free as in the paper, or capped as in the fast preset, which "
                        "keeps cfg_high from burning edges.",
                    ),
                ),
            ],
            outputs=[io.Guider.Output(tooltip="For SamplerCustomAdvanced.")],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        positive: Conditioning,
        negative: Conditioning,
        cfg_low: float,
        cfg_high: float,
        scale: float,
        guidance_peaks: str = "free",
    ) -> io.NodeOutput:
        guidance = BandGuidance(
            scale, cfg_high or PAPER_CFG_HIGH, not cfg_high, capped=guidance_peaks == "capped"
        )
        guider = copy_guider(cfg_guider(model, positive, negative, cfg_low))
        guide_by_band(guider, guidance)
        return io.NodeOutput(guider)


class FreCaSAttentionReuse(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FreCaSAttentionReuse",
            display_name="FreCaS Attention Reuse",
            category=CATEGORY,
            description="Notes where each word of the prompts acts on a stage's latent, and makes "
            "the model keep to those places at a larger size.",
            inputs=[
                inputs.model(),
                *inputs.prompts("The same prompt that the next stage's guider gets."),
                io.Latent.Input("latent", tooltip="The previous stage's result, at its own size."),
                exit_level(),
                inputs.number("weight", 0.6, 0, 1, "How firmly the maps hold the layout (w_c)."),
                *inputs.optional(
                    io.Boolean.Input(
                        "add_noise",
                        default=True,
                        tooltip="On for a clean latent. Off for one that still has its noise.",
                    ),
                    io.Combo.Input(
                        "self_attention",
                        ["windowed", "full"],
                        tooltip="windowed as in the fast preset, or full as in the paper.",
                    ),
                ),
            ],
            outputs=[io.Model.Output(tooltip="For the next stage's guider.")],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        positive: Conditioning,
        negative: Conditioning,
        latent: Latent,
        sigma: float,
        weight: float,
        add_noise: bool = True,
        self_attention: str = "windowed",
    ) -> io.NodeOutput:
        native, latent = native_of(model), fit_latent(model, latent, "latent")
        check_range("sigma", sigma, 0.03, 0.99 if native.flow else 10)
        if family_of(model.model) is None:
            say_what_is_off(model)
            return io.NodeOutput(model)
        if self_attention == "windowed":
            model = model.clone()
            window_attention(model.model_options, model.model, native.side())
        noisy = renoise(model, latent, sigma, seed=0) if add_noise else latent["samples"]
        maps = record_maps(model, positive, negative, noisy, sigma)
        return io.NodeOutput(with_maps(model, maps, weight))
