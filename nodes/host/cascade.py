"""Runs the core's cascade on a ComfyUI guider, from noise or from an image."""

from functools import partial
from typing import Any

from comfy.samplers import CFGGuider, Sampler
from comfy.sd import VAE
from comfy.utils import reshape_mask
from torch import Tensor

from ...frecas_core import Recipe, Size, Stage, plan_cascade, run_cascade
from .card_plan import CardPlan
from .cascade_run import CascadeRun
from .families import native_of
from .guidance import BandCfg
from .sampling import WRAP_KEY, Latent, fit_latent
from .vae import check_vae

STAGES_KEY = "frecas_stages"  # in a LATENT: each stage's Outcome


def sample_cascade(
    noise: Any,
    guider: CFGGuider,
    sampler: Sampler,
    sigmas: Tensor,
    latent: Latent,
    vae: VAE,
    recipe: Recipe | None,
) -> tuple[Latent, Latent]:
    """The result and its last clean prediction, like SamplerCustomAdvanced's two outputs."""
    model = guider.model_patcher
    native = native_of(model)
    check_vae(vae, model)
    latent = fit_latent(model, latent, "latent_image")
    if len(sigmas) < 2:
        return latent, latent
    if isinstance(guider.model_options.get("sampler_cfg_function"), BandCfg):
        raise ValueError(
            "guider is a FreCaS Guider, which is for stages wired by hand. "
            "Connect a CFGGuider, and set cfg_high in a FreCaS Recipe."
        )
    samples, mask = latent["samples"], latent.get("noise_mask")
    planner = partial(plan_cascade, Size.of(samples), native, sigmas.tolist())
    card = CardPlan(planner, recipe or Recipe(), guider, vae, len(samples), len(sigmas) - 1)
    run = CascadeRun(card, guider, sampler, vae, noise.seed, mask)

    def draw_noise(stage: Stage, like: Tensor) -> Tensor:
        if stage.index > 0:
            return run.noise(stage, like, latent.get("batch_index"))
        drawn = noise.generate_noise({**latent, "samples": like.to(samples.device)})
        if stage.hands_over and not drawn.any():
            raise ValueError(
                "noise is disabled, but the cascade starts at a smaller size, where the latent's "
                "own noise is lost. Connect RandomNoise and a clean or empty latent."
            )
        return drawn

    changing = None if mask is None else reshape_mask(mask, samples.shape)
    result = run_cascade(card.plan, samples, run.sample_stage, run.codec, draw_noise, changing)
    latent |= {WRAP_KEY: card.recipe.wrap, STAGES_KEY: tuple(run.outcomes)}
    return {**latent, "samples": result}, {**latent, "samples": run.prediction().to(result)}
