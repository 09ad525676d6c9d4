"""Enlarges images with the cascade's later stages."""

from functools import partial
from typing import Any

import torch
from comfy.samplers import CFGGuider, Sampler
from comfy.sd import VAE
from comfy_extras.nodes_upscale_model import ImageUpscaleWithModel
from torch import Tensor

from ...frecas_core import Recipe, Size, match_colour, plan_upscale, resize, run_upscale
from .card_plan import CardPlan
from .cascade_run import CascadeRun
from .families import native_of
from .vae import check_vae


def upscale(
    image: Tensor,
    pixels: Size,
    change: float,
    guider: CFGGuider,
    sampler: Sampler,
    seed: int,
    vae: VAE,
    recipe: Recipe,
    upscale_model: Any,
) -> Tensor:
    """From and to ComfyUI's IMAGE, with alpha if it has that."""
    native = native_of(guider.model_patcher)
    check_vae(vae, guider.model_patcher)
    planes = image.movedim(-1, 1).float()
    colours = 3 if planes.shape[1] >= 3 else 1
    source, alpha = planes[:, :colours].expand(-1, 3, -1, -1), planes[:, colours:]

    def enlarged() -> Tensor:
        if upscale_model is None:
            return source
        return ImageUpscaleWithModel.execute(upscale_model, source.movedim(1, -1))[0].movedim(-1, 1)

    if change:
        begins = Size.of(source).times((upscale_model.scale if upscale_model else 1) / native.cell)
        target = Size(*(-(-side // native.cell) for side in pixels))
        planner = partial(plan_upscale, begins, target, native, change)
        card = CardPlan(planner, recipe, guider, vae, len(image))
        run = CascadeRun(card, guider, sampler, vae, seed)
        latent = run_upscale(card.plan, enlarged(), run.sample_stage, run.codec, run.noise)
        result = match_colour(_fitted(run.codec.decode(latent), pixels), source, card.recipe.wrap)
    else:
        result = _fitted(enlarged(), pixels)
    if alpha.numel():
        result = torch.cat([result, _fitted(alpha, pixels).to(result)], 1)
    return result.to(vae.output_device).movedim(1, -1)


def _fitted(planes: Tensor, pixels: Size) -> Tensor:
    if Size.of(planes) == pixels:
        return planes.float()
    return resize(planes.float(), pixels, "bicubic", antialias=True).clamp_(0, 1)
