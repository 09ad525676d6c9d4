"""The seeded recipes behind the small models' weights. Both learn the same scenes."""

import random
from collections.abc import Callable
from typing import NamedTuple

import comfy.latent_formats
import comfy.ldm.flux.layers
import comfy.model_sampling
import numpy as np
import torch
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from .network import UNET, WEIGHTS, WordTable, build_flux, load_vae, tokenize
from .scenes import draw_scene

SEED = 0
SCENES = 5000
BATCH = 32
LEARNING_RATE = 2e-3
SIGMAS = comfy.model_sampling.ModelSamplingDiscrete().sigmas
DISTIL_FROM = 0.6  # of the run
MOST_GUIDANCE = 7


class Course(NamedTuple):
    network: Callable[[], nn.Module]
    start_at_zero: tuple[str, ...]  # the residual branches and the output
    loss: Callable[[nn.ModuleDict, Tensor, Tensor, float], Tensor]
    steps: int


def main(kind: str) -> None:
    rng = random.Random(SEED)
    torch.manual_seed(SEED)
    train(kind, rng, *encode_scenes(rng))


def train(kind: str, rng: random.Random, captions: list[str], latents: Tensor) -> None:
    torch.set_num_threads(1)
    network, start_at_zero, loss_of, steps = COURSES[kind]
    model = nn.ModuleDict({"unet": network(), "text": WordTable()})
    initialise(model["unet"], start_at_zero)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.998))
    optimisers = make_optimisers(model)
    for step in range(1, steps + 1):
        chosen = rng.sample(range(SCENES), BATCH)
        tokens = torch.stack([tokenize(thin_out(captions[i], rng)) for i in chosen])
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(model, latents[chosen], tokens, step / steps)
        model.zero_grad(set_to_none=False)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1 - step / steps)
            optimiser.step()
        average.update_parameters(model)
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            save_file({k: v.half() for k, v in average.module.state_dict().items()}, WEIGHTS[kind])


@torch.no_grad()
def encode_scenes(rng: random.Random) -> tuple[list[str], Tensor]:
    vae = load_vae(torch.bfloat16)
    captions, latents = [], []
    for _ in range(SCENES // 4):
        texts, images = zip(*(draw_scene(rng) for _ in range(4)), strict=True)
        captions += texts
        latents.append(vae.encode(torch.from_numpy(np.stack(images))))
    return captions, comfy.latent_formats.SD15().process_in(torch.cat(latents))


def initialise(network: nn.Module, start_at_zero: tuple[str, ...]) -> None:
    """ComfyUI's layers start uninitialised."""
    for name, weight in network.named_parameters():
        if name.endswith(("bias", *start_at_zero)):
            nn.init.zeros_(weight)
        elif weight.ndim == 1:
            nn.init.ones_(weight)
        else:
            nn.init.normal_(weight, std=weight[0].numel() ** -0.5)


def make_optimisers(model: nn.ModuleDict) -> list[torch.optim.Optimizer]:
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


def v_loss(model: nn.ModuleDict, clean: Tensor, tokens: Tensor, _: float) -> Tensor:
    """V-prediction on Stable Diffusion's noise levels."""
    timesteps = torch.randint(len(SIGMAS), (len(clean),))
    sigma = SIGMAS[timesteps].view(-1, 1, 1, 1)
    signal = (1 + sigma**2).rsqrt()
    noise = torch.randn_like(clean)
    noisy, text = signal * (clean + sigma * noise), model["text"](tokens)
    predicted = model["unet"](noisy, timesteps.float(), text, transformer_options={})
    return mse_loss(predicted.float(), signal * (noise - sigma * clean))


def flow_loss(model: nn.ModuleDict, clean: Tensor, tokens: Tensor, progress: float) -> Tensor:
    """Flow matching. Late in the run, a part of each batch learns the model's own CFG instead.

    So it runs like Flux dev on its embedded guidance, and like SD3 on CFG when that guidance is 1.
    """
    level, noise, guidance = torch.rand(BATCH), torch.randn_like(clean), torch.ones(BATCH)
    noisy, target = clean.lerp(noise, level.view(-1, 1, 1, 1)), noise - clean

    def velocity(count: int, words: Tensor) -> Tensor:
        given = (noisy[:count], level[:count], model["text"](words))
        return model["unet"](*given, guidance=guidance[:count].clone()).float()

    if progress > DISTIL_FROM:
        count = BATCH // 4
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            cond = velocity(count, tokens[:count])
            uncond = velocity(count, tokenize("").expand(count, -1))
        weights = guidance[:count].uniform_(1, MOST_GUIDANCE)
        target[:count] = uncond.lerp(cond, weights.view(-1, 1, 1, 1))
    return mse_loss(velocity(BATCH, tokens), target)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, pe: Tensor, **_: object) -> Tensor:
    """The same as ComfyUI's attention with RoPE, whose gradients are far slower on a CPU."""
    turn = torch.complex(pe[:1, ..., 0, 0], pe[:1, ..., 1, 0])
    pairs = (torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) for x in (q, k))
    q, k = (torch.view_as_real(pair * turn).flatten(-2).to(v) for pair in pairs)
    return ((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)


def trainable_flux() -> nn.Module:
    comfy.ldm.flux.layers.attention = plain_attention
    flux = build_flux().diffusion_model.requires_grad_()
    for layer in flux.modules():
        if isinstance(layer, nn.LayerNorm):  # the blocks add to a norm's input in place
            layer.register_forward_pre_hook(lambda _, given: given[0].clone())
    # A short run cannot learn to ignore the faster waves of the guidance's embedding. Their weights
    # start at zero, and stay there without a gradient.
    slow = (torch.arange(128) >= 96).repeat(2)
    flux.guidance_in.register_forward_pre_hook(lambda _, given: given[0] * slow)
    return flux


COURSES = {
    "unet": Course(
        lambda: UNetModel(**UNET),
        ("out_layers.3.weight", "proj_out.weight", "out.2.weight"),
        v_loss,
        9000,
    ),
    "flux": Course(
        trainable_flux,
        ("lin.weight", "modulation.1.weight", "linear.weight", "guidance_in.in_layer.weight"),
        flow_loss,
        7000,
    ),
}
