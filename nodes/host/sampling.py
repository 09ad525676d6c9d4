"""The parts of a KSampler run that every sampler node of the pack shares."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
import comfy.utils
import torch
from comfy.model_patcher import ModelPatcher
from comfy.samplers import CFGGuider, Sampler
from torch import Tensor

from ...frecas_core import Size
from ...frecas_core.limits import check_area
from .families import native_of

type Latent = dict[str, Any]
type Conditioning = list[list[Any]]
WRAP_KEY = "multidiffusion_wrap"  # in a LATENT, for the decoder


def cfg_guider(
    model: ModelPatcher, positive: Conditioning, negative: Conditioning, cfg: float
) -> CFGGuider:
    guider = CFGGuider(model)
    guider.set_conds(positive, negative)
    guider.set_cfg(cfg)
    return guider


def schedule(
    model: ModelPatcher, steps: int, sampler_name: str, scheduler: str, denoise: float
) -> Tensor:
    return comfy.samplers.KSampler(model, steps, "cpu", sampler_name, scheduler, denoise).sigmas


def fit_latent(model: ModelPatcher, latent: Latent, name: str) -> Latent:
    """A copy, with an empty latent refitted to the model as KSampler does it."""
    latent = dict(latent)
    fix = comfy.sample.fix_empty_latent_channels
    ratios = {key: latent.pop(key, None) for key in list(inspect.signature(fix).parameters)[2:]}
    samples = latent["samples"] = fix(model, latent["samples"], **ratios)
    check_still(name, samples.shape, samples.is_nested or latent.get("type") == "audio")
    check_area(name, Size.of(samples).times(native_of(model).cell))
    space = model.get_model_object("latent_format")
    if (samples.ndim - 2, samples.shape[1]) != (space.latent_dimensions, space.latent_channels):
        raise ValueError(
            f"{name} has the shape {tuple(samples.shape)}, but the model works on still images of "
            f"{space.latent_channels} channels. Use Empty Latent Image, or encode with the model's "
            "own VAE."
        )
    if samples.ndim == 5 and (mask := latent.get("noise_mask")) is not None:
        latent["noise_mask"] = mask.reshape(-1, 1, 1, *mask.shape[-2:])  # images, not frames
    return latent


def check_still(name: str, shape: torch.Size, has_sound: bool = False) -> None:
    if has_sound or len(shape) < 4 or math.prod(shape[2:-2]) > 1:
        raise ValueError(
            f"{name} has the shape {tuple(shape)}, which is video or audio. These nodes make still "
            "images: give a length of 1, encode one image at a time, or use KSampler."
        )


def stage_seed(seed: int, index: int) -> int:
    """Kept well below 2**64, since some of ComfyUI's samplers add to a seed."""
    return (seed + index) % 2**63 if index else seed


def sample(
    guider: CFGGuider,
    sampler: Sampler,
    sigmas: tuple[float, ...],
    latent: Tensor,
    noise: Tensor,
    seed: int,
    mask: Tensor | None = None,
    callback: Callable[..., None] | None = None,
) -> Tensor:
    quiet = not comfy.utils.PROGRESS_BAR_ENABLED
    samples = guider.sample(
        noise, latent, sampler, torch.tensor(sigmas), mask, callback, quiet, seed
    )
    return samples.to(comfy.model_management.intermediate_device())
