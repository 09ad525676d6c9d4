"""ComfyUI's own network classes with seeded random weights, at true or reduced size."""

import comfy.cldm.cldm
import comfy.controlnet
import comfy.model_base
import comfy.model_management
import comfy.sd
import comfy.supported_models
import comfy.t2i_adapter.adapter
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.model_base import ModelType
from comfy.model_patcher import ModelPatcher

COMMON = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 320,
    "use_spatial_transformer": True,
    "legacy": False,
}
SD = COMMON | {
    "channel_mult": [1, 2, 4, 4],
    "num_res_blocks": [2] * 4,
    "transformer_depth": [1] * 6 + [0] * 2,
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 9 + [0] * 3,
}
TRUE_SIZE = {
    "SD1.5": SD | {"context_dim": 768, "num_heads": 8, "num_head_channels": -1},
    "SD2.1": SD | {"context_dim": 1024, "use_linear_in_transformer": True, "num_head_channels": 64},
    "SDXL": COMMON
    | {
        "channel_mult": [1, 2, 4],
        "num_res_blocks": [2] * 3,
        "transformer_depth": [0, 0, 2, 2, 10, 10],
        "transformer_depth_middle": 10,
        "transformer_depth_output": [0, 0, 0, 2, 2, 2, 10, 10, 10],
        "context_dim": 2048,
        "use_linear_in_transformer": True,
        "num_head_channels": 64,
        "num_classes": "sequential",
        "adm_in_channels": 2816,
    },
}
TINY = {
    "model_channels": 32,
    "channel_mult": [1, 2],
    "num_res_blocks": [1, 1],
    "transformer_depth": [1, 2],
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1, 1, 2, 2],
    "context_dim": 16,
    "num_heads": -1,
    "num_head_channels": 16,
}
CLASSES = {
    "SD1.5": (comfy.supported_models.SD15, comfy.model_base.BaseModel, ModelType.EPS),
    "SD2.1": (comfy.supported_models.SD20, comfy.model_base.BaseModel, ModelType.V_PREDICTION),
    "SDXL": (comfy.supported_models.SDXL, comfy.model_base.SDXL, ModelType.EPS),
}
TRUE_VAE = {
    "double_z": True,
    "z_channels": 4,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}
TINY_VAE = {"ch": 32, "ch_mult": [1, 1, 1, 1], "num_res_blocks": 0}


def randomise(network, seed=0):
    device = next(network.requires_grad_(False).parameters()).device
    if device.type == "meta":
        return network
    generator = torch.Generator(device).manual_seed(seed)
    for name, weight in network.named_parameters():
        if weight.ndim > 1:
            drawn = torch.randn(weight.shape, generator=generator, device=device)
            weight.copy_(drawn * weight[0].numel() ** -0.5)
        else:
            weight.fill_(name.endswith(("weight", "scale")))
    return network


def build_model(family, native_size=None, dtype=torch.float32, device=None, **changes):
    config_class, model_class, prediction = CLASSES[family]
    config = config_class(TRUE_SIZE[family])
    config.unet_config.update(TRUE_SIZE[family] | changes)
    config.set_inference_dtype(dtype, None)
    model = randomise(model_class(config, prediction, device=device))
    if config.inpaint_model():
        model.set_inpaint()
    return patcher_of(model, native_size)


def patcher_of(model, native_size=None):
    patcher = ModelPatcher(model, comfy.model_management.get_torch_device(), torch.device("cpu"))
    if native_size:
        patcher.model_options["frecas_native_size"] = native_size
    return patcher


def tiny_model(family="SD1.5", **changes):
    """Its native size is 64 px."""
    return build_model(family, 64, **TINY | changes)


def build_vae(dtype=torch.float32, **changes):
    shape = TRUE_VAE | changes
    params = {"embed_dim": shape["z_channels"], "ddconfig": shape}
    weights = randomise(AutoencoderKL(**params)).state_dict()
    vae = comfy.sd.VAE(weights, config={"params": params}, dtype=dtype)
    vae.latent_channels = shape["z_channels"]
    return vae


def random_prompt(model, seed, tokens=77):
    generator = torch.Generator().manual_seed(seed)
    width = model.model.model_config.unet_config["context_dim"]
    text = torch.randn(1, tokens, width, generator=generator)
    return [[text, {"pooled_output": torch.randn(1, 1280, generator=generator)}]]


def build_controlnet(model, seed=0, masked=False):
    config = {k: v for k, v in model.model.model_config.unet_config.items() if k != "out_channels"}
    config["in_channels"] = 4
    network = randomise(comfy.cldm.cldm.ControlNet(hint_channels=3 + masked, **config), seed)
    return comfy.controlnet.ControlNet(network, load_device=model.load_device, concat_mask=masked)


def build_adapter():
    """A T2I adapter for the tiny models."""
    adapter = comfy.t2i_adapter.adapter.Adapter([32], 1, cin=192, ksize=1, sk=True, xl=False)
    return comfy.controlnet.T2IAdapter(randomise(adapter), 3, 8, "nearest-exact")
