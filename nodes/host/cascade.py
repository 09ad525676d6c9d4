"""Runs the core's cascade on a ComfyUI guider: one `guider.sample` call for each stage."""

import logging
from dataclasses import dataclass, field
from typing import Any

import latent_preview
from comfy.samplers import CFGGuider, Sampler
from comfy.sd import VAE
from comfy.utils import reshape_mask
from torch import Tensor

from ...frecas_core import Codec, Plan, Recipe, Size, Stage, Start, plan_cascade, run_cascade
from .families import native_of, say_what_is_off
from .guidance import BandCfg
from .maps import PromptMaps
from .sampling import Latent, fit_latent, noise_for, sample, stage_seed
from .stage_guider import stage_guider
from .vae import check_vae, codec_of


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
    plan = plan_cascade(Size.of(samples), native, sigmas.tolist(), recipe)
    logging.info("FreCaS: %s", plan)
    say_what_is_off(model)

    def draw_noise(stage: Stage, like: Tensor) -> Tensor:
        if stage.index > 0:
            return noise_for({**latent, "samples": like}, stage_seed(noise.seed, stage.index))
        drawn = noise.generate_noise({**latent, "samples": like})
        if stage.hands_over and not drawn.any():
            raise ValueError(
                "noise is disabled, but the cascade starts at a smaller size, where the latent's "
                "own noise is lost. Connect RandomNoise and a clean or empty latent."
            )
        return drawn

    run = CascadeRun(plan, guider, sampler, codec_of(vae), noise.seed, mask)
    changing = None if mask is None else reshape_mask(mask, samples.shape)
    result = run_cascade(plan, samples, run.sample_stage, run.codec, draw_noise, changing)
    return {**latent, "samples": result}, {**latent, "samples": run.prediction().to(result)}


@dataclass
class CascadeRun:
    plan: Plan
    guider: CFGGuider
    sampler: Sampler
    codec: Codec
    seed: int
    mask: Tensor | None
    seen: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        model = self.guider.model_patcher
        self.preview = latent_preview.prepare_callback(model, self.plan.steps, self.seen)

    def sample_stage(self, stage: Stage, start: Start[PromptMaps]) -> tuple[Tensor, PromptMaps]:
        target = self.plan.stages[-1].size
        guider, exchange = stage_guider(self.guider, stage, start, target, self.codec)
        done = sum(earlier.steps for earlier in self.plan.stages[: stage.index])

        def report(step: int, x0: Tensor, x: Tensor, _: int) -> None:
            self.preview(done + min(step, stage.steps - 1), x0, x, self.plan.steps)

        seed = stage_seed(self.seed, stage.index)
        result = sample(
            guider, self.sampler, stage.sigmas, start.clean, start.noise, seed, self.mask, report
        )
        # Some solvers end short of 0, or extrapolate to it; the prediction is clean for them all.
        return self.prediction().to(result) if stage.hands_over else result, exchange.recorded()

    def prediction(self) -> Tensor:
        return self.guider.model_patcher.model.process_latent_out(self.seen["x0"].float())
