"""Counts the FLOPs of the calls that nodes make, on true architectures that hold no weights."""

from dataclasses import dataclass, field

import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.modules.diffusionmodules.model import Upsample
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from .flow_networks import TRUE_FLUX, build_transformer
from .networks import TINY_VAE, TRUE_VAE, build_model, build_vae, patcher_of

OVERRIDE = "optimized_attention_override"


@dataclass
class Bill:
    """In TFLOP."""

    network: float = 0
    vae: float = 0
    network_shapes: list[torch.Size] = field(default_factory=list)
    vae_shapes: list[torch.Size] = field(default_factory=list)

    @property
    def total(self):
        return self.network + self.vae


class StandIn(torch.nn.Module):
    """Runs each call on the meta device, with whatever patches it carries, and answers zeros."""

    def __init__(self, true_network, bill, previews=None):
        super().__init__()
        self.norm = torch.nn.GroupNorm(1, 1)  # tiles share statistics only where there are some
        self.__dict__ |= {"true": true_network, "bill": bill, "dtype": torch.float32, "known": {}}
        self.previews = previews
        for name in ("input_blocks", "output_blocks", "pe_embedder"):
            self.__dict__[name] = getattr(true_network, name, None)

    def modules(self):
        """The pack finds the true network's enlarging layers among these."""
        return [*super().modules(), *(m for m in self.true.modules() if isinstance(m, Upsample))]

    def count(self, account, method, x, *args, transformer_options=None, **kwargs):
        options = transformer_options or {}
        ends = "sigmas" in options and options["sigmas"][0] < options["sample_sigmas"][-2] * 1.001
        key = (method, x.shape, *options.get("patches_replace", ()), *{OVERRIDE} & set(options))
        # Like calls cost the same, but a stage's last ones may record maps for the next.
        if key not in self.known or (ends and {"attn2", OVERRIDE} & set(key)):
            args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to("meta"), ((x, *args), kwargs))
            kwargs |= {"transformer_options": options} if options else {}
            with FlopCounterMode(display=False) as counter:
                self.known[key] = method(*args, **kwargs).shape, counter.get_total_flops() / 1e12
        shape, cost = self.known[key]
        setattr(self.bill, account, getattr(self.bill, account) + cost)
        getattr(self.bill, f"{account}_shapes").append(x.shape)
        return x.new_zeros(shape)

    def forward(self, *args, **kwargs):
        return self.count("network", self.true, *args, **kwargs)

    def encode(self, images):
        """Its colours are those of the family's previews, by which the pack knows a VAE's kind."""
        latents = self.count("vae", self.true.encode, images)
        colours = adaptive_avg_pool2d(images, latents.shape[-2:]).movedim(1, -1)
        return (colours @ torch.tensor(self.previews).pinverse().to(colours)).movedim(-1, 1)

    def decode(self, latents):
        return self.count("vae", self.true.decode, latents)


def counted(family, native_size=None, **changes):
    """A MODEL and a VAE, and the bill that their calls run up."""
    bill, meta = Bill(), torch.device("meta")
    if family == "Flux":
        model = patcher_of(build_transformer(family, meta, **TRUE_FLUX | changes), native_size)
    else:
        model = build_model(family, native_size, device=meta, **changes)
    model.model.diffusion_model = StandIn(model.model.diffusion_model, bill)
    model.model.device, model.size = torch.device("cpu"), 0
    channels = model.model.latent_format.latent_channels
    vae = build_vae(**TINY_VAE, z_channels=channels)
    with meta:
        shape = TRUE_VAE | {"z_channels": channels}
        true_vae = AutoencoderKL(embed_dim=channels, ddconfig=shape).requires_grad_(False)
    true_vae.regularization.sample = False
    vae.first_stage_model = StandIn(true_vae, bill, model.model.latent_format.latent_rgb_factors)
    return model, vae, bill


def flux_prompt():
    """Of the 512 tokens that Flux was trained with. ComfyUI pads a short prompt to only 256."""
    return [[torch.zeros(1, 512, 4096), {"pooled_output": torch.zeros(1, 768)}]]
