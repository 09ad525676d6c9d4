"""ComfyUI's own transformer classes with seeded random weights, their VAEs and ControlNets."""

from functools import cache
from typing import Any, NamedTuple

import comfy.cldm.mmdit
import comfy.controlnet
import comfy.ldm.flux.controlnet
import comfy.ldm.qwen_image.controlnet
import comfy.ops
import comfy.sd
import comfy.supported_models
import torch
from comfy.ldm.flux.model import FluxParams
from comfy.ldm.wan.vae import WanVAE
from comfy_extras import nodes_model_patch

from .networks import TINY_VAE, build_vae, patcher_of, randomise

NATIVE_CELLS = 8
TEXT_WIDTH = 24
PLAIN = {"operations": comfy.ops.disable_weight_init}
CASTING = {"operations": comfy.ops.manual_cast}  # as ComfyUI loads a model patch


def text_axes(*axes):
    return {"txt_ids_dims": list(axes)} if "txt_ids_dims" in FluxParams.__annotations__ else {}


TRUE_FLUX = text_axes() | {
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "hidden_size": 3072,
    "mlp_ratio": 4,
    "num_heads": 24,
    "depth": 19,
    "depth_single_blocks": 38,
    "axes_dim": [16, 56, 56],
    "theta": 10000,
    "qkv_bias": True,
    "guidance_embed": True,
    "context_in_dim": 4096,
    "vec_in_dim": 768,
}
FLUX = TRUE_FLUX | {
    "hidden_size": 32,
    "num_heads": 2,
    "depth": 1,
    "depth_single_blocks": 1,
    "axes_dim": [4, 6, 6],
    "context_in_dim": TEXT_WIDTH,
    "vec_in_dim": 8,
}
FLUX_2 = FLUX | {
    **text_axes(3),
    "in_channels": 128,
    "out_channels": 128,
    "patch_size": 1,
    "axes_dim": [4, 4, 4, 4],
    "vec_in_dim": None,
    "global_modulation": True,
    "mlp_silu_act": True,
    "ops_bias": False,
    "default_ref_method": "index",
    "ref_index_scale": 10.0,
}
SD3 = {
    "input_size": None,
    "in_channels": 16,
    "depth": 2,
    "mlp_ratio": 1,
    "adm_in_channels": 8,
    "pos_embed_max_size": 20,
    "num_patches": 20**2,
    "x_block_self_attn_layers": [0],  # as in SD3.5 Medium
    "context_embedder_config": {
        "target": "torch.nn.Linear",
        "params": {"in_features": TEXT_WIDTH, "out_features": 128},
    },
}
QWEN = {
    "num_layers": 2,
    "attention_head_dim": 16,
    "num_attention_heads": 2,
    "joint_attention_dim": TEXT_WIDTH,
    "axes_dims_rope": (4, 6, 6),
}
Z_BLOCKS = {"dim": 256, "n_heads": 8, "n_kv_heads": 8, "ffn_dim_multiplier": 1}
Z_IMAGE = Z_BLOCKS | {
    "in_channels": 16,
    "n_layers": 1,
    "n_refiner_layers": 1,
    "qk_norm": True,
    "cap_feat_dim": TEXT_WIDTH,
    "axes_dims": [8, 12, 12],
    "rope_theta": 256.0,
    "z_image_modulation": True,
    "time_scale": 1000.0,
    "pad_tokens_multiple": 32,
}
WAN = {"dim": 32, "ffn_dim": 32, "text_dim": TEXT_WIDTH, "num_heads": 2, "num_layers": 2}
LUMINA = {key: Z_IMAGE[key] for key in list(Z_IMAGE)[:-3]}


class Spec(NamedTuple):
    config_class: str
    network: dict[str, Any]
    channels: int = 16
    cell: int = 8
    frames: tuple[int, ...] = ()


SPECS = {
    "SD3": Spec("SD3", SD3),
    "Flux": Spec("Flux", FLUX),
    "Flux 2": Spec("Flux2", FLUX_2, channels=128, cell=16),
    "Qwen-Image": Spec("QwenImage", QWEN, frames=(1,)),
    "Z-Image": Spec("ZImage", Z_IMAGE),
    "Wan": Spec("WAN21_T2V", WAN, frames=(1,)),
    "Lumina 2": Spec("Lumina2", LUMINA),
}
*FAMILIES, OUTSIDER = SPECS  # the last is not in the pack's table


def build_transformer(family, device=None, dtype=torch.float32, **changes):
    network = SPECS[family].network | changes
    config_class = getattr(comfy.supported_models, SPECS[family].config_class)
    config = config_class(config_class.unet_config | network)
    config.set_inference_dtype(dtype, None)
    model = randomise(config.get_model({}, device=device))
    if family == "SD3":
        fill_positions(model.diffusion_model)
    return model


def fill_positions(network):
    table = network.pos_embed
    table.copy_(torch.randn(table.shape, generator=torch.Generator().manual_seed(0)))


def tiny_transformer(family, **changes):
    """Its native size is 8 cells."""
    return patcher_of(build_transformer(family, **changes), NATIVE_CELLS * SPECS[family].cell)


@cache
def tiny_vae_for(family):
    spec = SPECS[family]
    if spec.frames:
        shape = {"dim": 4, "z_dim": 16, "temperal_downsample": [False, True, True]}
        return comfy.sd.VAE(randomise(WanVAE(**shape)).state_dict(), dtype=torch.float32)
    packed = spec.cell == 16  # Flux 2's VAE packs 2 by 2 cells into one
    z_channels = spec.channels // 4 if packed else spec.channels
    vae = build_vae(**TINY_VAE, z_channels=z_channels, batch_norm_latent=packed)
    vae.latent_channels, vae.downscale_ratio, vae.upscale_ratio = spec.channels, *[spec.cell] * 2
    return vae


def flow_prompt(seed, tokens=7, **extras):
    generator = torch.Generator().manual_seed(seed)
    text, pooled = (
        torch.randn(shape, generator=generator) for shape in ((1, tokens, TEXT_WIDTH), (1, 8))
    )
    return [[text, {"pooled_output": pooled, **extras}]]


def flow_latent(family, height, width, batch=1, seed=None):
    """Sides are in cells. It is empty unless it has a seed."""
    spec = SPECS[family]
    samples = torch.zeros(batch, spec.channels, *spec.frames, height, width)
    if seed is not None:
        samples.normal_(generator=torch.Generator().manual_seed(seed))
    return {"samples": samples}


def flow_controlnet(family, model):
    """InstantX's kind, whose hint goes through the VAE."""
    given = SPECS[family].network | PLAIN | {"dtype": torch.float32}
    if family == "SD3":
        network = comfy.cldm.mmdit.ControlNet(num_blocks=1, control_latent_channels=16, **given)
        fill_positions(network)
    elif family == "Flux":
        network = comfy.ldm.flux.controlnet.ControlNetFlux(latent_input=True, **given)
    else:
        network = comfy.ldm.qwen_image.controlnet.QwenImageControlNetModel(**given)
    return comfy.controlnet.ControlNet(
        randomise(network, 1),
        compression_ratio=1,
        latent_format=model.model.latent_format,
        load_device=model.load_device,
        extra_conds=["y", "guidance"],
    )


def control_patch(family):
    """A MODEL_PATCH."""
    if family == "Qwen-Image":
        network = nodes_model_patch.QwenImageBlockWiseControlNet(num_layers=2, dim=32, **CASTING)
    else:
        network = comfy.ldm.lumina.controlnet.ZImage_Control(**Z_BLOCKS | CASTING)
    return patcher_of(randomise(network, 1))


PATCHED = ["Qwen-Image", *["Z-Image"] * hasattr(nodes_model_patch, "ZImageControlPatch")]
