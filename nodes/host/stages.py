"""The cascade's parts, one at a time, for stages that are wired by hand."""

import math

import comfy.sample
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .hooks import MAPS, Run, patched
from .maps import MapExchange, PromptMaps, maps_of
from .sampling import Conditioning, Latent, cfg_guider, sample


def renoise(model: ModelPatcher, latent: Latent, sigma: float, seed: int) -> Tensor:
    """What a sampler with noise disabled expects, to start at `sigma`."""
    sampling, level = model.get_model_object("model_sampling"), torch.tensor(sigma)
    clean = model.model.process_latent_in(latent["samples"])
    noise = comfy.sample.prepare_noise(clean, seed, latent.get("batch_index"))
    noisy = sampling.noise_scaling(level, noise.to(clean), clean)
    return model.model.process_latent_out(sampling.inverse_noise_scaling(level, noisy))


def record_maps(
    model: ModelPatcher, positive: Conditioning, negative: Conditioning, noisy: Tensor, sigma: float
) -> PromptMaps:
    """The maps of one prediction for `noisy`, kept on the CPU since ComfyUI caches them."""
    exchange = MapExchange(None, 0, record_below=math.inf)
    recording = patched(model, MAPS, lambda run: exchange.attach(run.guider))
    guider = cfg_guider(recording, positive, negative, cfg=2)  # any cfg but 1
    euler = comfy.samplers.sampler_object("euler")
    sample(guider, euler, (sigma, 0.0), noisy, torch.zeros_like(noisy), seed=0)
    return {prompt: maps.cpu() for prompt, maps in exchange.recorded().items()}


def with_maps(model: ModelPatcher, maps: PromptMaps, weight: float) -> ModelPatcher:
    batch = max(map(len, maps.values()), default=1)

    def prepare(run: Run) -> None:
        if batch not in (1, run.batch):
            raise ValueError(
                f"FreCaS Attention Reuse has maps for {batch} images, but the sampler has "
                f"{run.batch}. Give both the same batch."
            )
        prompts = (cond["cross_attn"] for cond in run.conds if "cross_attn" in cond)
        if all(maps_of(maps, prompt) is None for prompt in prompts):
            raise ValueError(
                "FreCaS Attention Reuse has no map for any of the sampler's prompts. "
                "Connect the same positive and negative to both."
            )
        MapExchange(maps, weight).attach(run.guider)

    return patched(model, MAPS, prepare)
