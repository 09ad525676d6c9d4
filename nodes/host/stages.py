"""The cascade's parts, one at a time, for stages that are wired by hand."""

import math
from typing import Any

import comfy.sample
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor
from torch import Tensor

from .hooks import MAPS, guider_of, on_each_run
from .maps import MapExchange, PromptMaps
from .sampling import Conditioning, Latent, cfg_guider, sample


def noise_for(latent: Latent, seed: int) -> Tensor:
    return comfy.sample.prepare_noise(latent["samples"], seed, latent.get("batch_index"))


def renoise(model: ModelPatcher, latent: Latent, sigma: float, seed: int) -> Tensor:
    """What a sampler with noise disabled expects, to start at `sigma`."""
    sampling, level = model.get_model_object("model_sampling"), torch.tensor(sigma)
    clean = model.model.process_latent_in(latent["samples"])
    noisy = sampling.noise_scaling(level, noise_for(latent, seed).to(clean), clean)
    return model.model.process_latent_out(sampling.inverse_noise_scaling(level, noisy))


def record_maps(
    model: ModelPatcher, positive: Conditioning, negative: Conditioning, noisy: Tensor, sigma: float
) -> PromptMaps:
    """The maps of one prediction for `noisy`, kept on the CPU since ComfyUI caches them."""
    exchange = MapExchange(None, 0, record_below=math.inf)

    def run(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        exchange.attach(guider_of(executor).model_options)
        return executor(*args, **kwargs)

    guider = cfg_guider(on_each_run(model, MAPS, run), positive, negative, cfg=2)  # any cfg but 1
    euler = comfy.samplers.sampler_object("euler")
    sample(guider, euler, (sigma, 0.0), noisy, torch.zeros_like(noisy), seed=0)
    return {prompt: maps.cpu() for prompt, maps in exchange.recorded().items()}


def with_maps(model: ModelPatcher, maps: PromptMaps, weight: float) -> ModelPatcher:
    batch = max(map(len, maps.values()), default=1)

    def run(executor: WrapperExecutor, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        guider = guider_of(executor)
        if batch not in (1, len(noise)):
            raise ValueError(
                f"FreCaS Attention Reuse has maps for {batch} images, but the sampler has "
                f"{len(noise)}. Give both the same batch."
            )
        if not any(c.get("cross_attn") in maps for cs in guider.conds.values() for c in cs):
            raise ValueError(
                "FreCaS Attention Reuse has no map for any of the sampler's prompts. "
                "Connect the same positive and negative to both."
            )
        MapExchange(maps, weight).attach(guider.model_options)
        return executor(noise, *args, **kwargs)

    return on_each_run(model, MAPS, run)
