"""The seeded recipe behind weights.safetensors: v-prediction on Stable Diffusion's noise levels."""

import random

import comfy.latent_formats
import comfy.model_sampling
import numpy as np
import torch
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from safetensors.torch import save_file
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from .network import UNET, WEIGHTS, WordTable, load_vae, tokenize
from .scenes import draw_scene

SEED = 0
SCENES = 5000
STEPS = 9000
BATCH = 32
LEARNING_RATE = 2e-3


def main() -> None:
    rng = random.Random(SEED)
    torch.manual_seed(SEED)
    captions, latents = encode_scenes(rng)
    torch.set_num_threads(1)
    model = torch.nn.ModuleDict({"unet": UNetModel(**UNET), "text": WordTable()})
    initialise(model["unet"])
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.998))
    optimisers = make_optimisers(model)
    sigmas = comfy.model_sampling.ModelSamplingDiscrete().sigmas
    for step in range(1, STEPS + 1):
        chosen = rng.sample(range(SCENES), BATCH)
        tokens = torch.stack([tokenize(thin_out(captions[i], rng)) for i in chosen])
        loss = v_loss(model, latents[chosen], tokens, sigmas)
        model.zero_grad(set_to_none=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1 - step / STEPS)
            optimiser.step()
        average.update_parameters(model)
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            save_file({k: v.half() for k, v in average.module.state_dict().items()}, WEIGHTS)


@torch.no_grad()
def encode_scenes(rng: random.Random) -> tuple[list[str], torch.Tensor]:
    vae = load_vae(torch.bfloat16)
    captions, latents = [], []
    for _ in range(SCENES // 4):
        texts, images = zip(*(draw_scene(rng) for _ in range(4)), strict=True)
        captions += texts
        latents.append(vae.encode(torch.from_numpy(np.stack(images))))
    return captions, comfy.latent_formats.SD15().process_in(torch.cat(latents))


def initialise(unet: UNetModel) -> None:
    """ComfyUI's layers start uninitialised. Residual branches and the output start at zero."""
    for name, weight in unet.named_parameters():
        if name.endswith(("bias", "out_layers.3.weight", "proj_out.weight", "out.2.weight")):
            torch.nn.init.zeros_(weight)
        elif weight.ndim == 1:
            torch.nn.init.ones_(weight)
        else:
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)


def make_optimisers(model: torch.nn.ModuleDict) -> list[torch.optim.Optimizer]:
    """Muon for the hidden weights, which it sees as matrices, and AdamW for the rest."""
    matrices, others = [], []
    for name, weight in model.named_parameters():
        weight.grad = torch.zeros_like(weight)
        if name.startswith("unet") and weight.ndim > 1 and min(weight.shape[:2]) > 4:
            matrices.append(weight.detach().flatten(1))
            matrices[-1].grad = weight.grad.flatten(1)
        else:
            others.append(weight)
    return [
        torch.optim.Muon(matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0),
    ]


def thin_out(caption: str, rng: random.Random) -> str:
    """Some captions are empty, for guidance, and some leave the ground unnamed."""
    draw = rng.random()
    return "" if draw < 0.12 else caption.partition(" on ")[0] if draw < 0.3 else caption


def v_loss(
    model: torch.nn.ModuleDict, clean: torch.Tensor, tokens: torch.Tensor, sigmas: torch.Tensor
) -> torch.Tensor:
    timesteps = torch.randint(len(sigmas), (len(clean),))
    sigma = sigmas[timesteps].view(-1, 1, 1, 1)
    signal = (1 + sigma**2).rsqrt()
    noise = torch.randn_like(clean)
    with torch.autocast("cpu", torch.bfloat16):
        noisy, text = signal * (clean + sigma * noise), model["text"](tokens)
        predicted = model["unet"](noisy, timesteps.float(), text, transformer_options={})
    return torch.nn.functional.mse_loss(predicted.float(), signal * (noise - sigma * clean))
