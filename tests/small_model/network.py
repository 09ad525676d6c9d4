"""The small models: ComfyUI's own UNet and Flux, each with a word table as its text encoder."""

import re
from pathlib import Path

import comfy.latent_formats
import comfy.model_base
import comfy.sd
import comfy.supported_models
import torch
from comfy.ldm.flux.model import FluxParams
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file

from .scenes import COLOURS, GROUNDS, SHAPES

WEIGHTS = {
    "unet": Path(__file__).with_name("weights.safetensors"),
    "flux": Path(__file__).with_name("flux.safetensors"),
}
WORDS = ("<pad>", "<start>", *COLOURS, *SHAPES, *GROUNDS)
CHUNK = 8  # tokens; longer prompts take several chunks, as CLIP's do

UNET = {
    "image_size": 16,
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 64,
    "channel_mult": [1, 1, 2],
    "num_res_blocks": [1, 1, 1],
    "transformer_depth": [0, 1, 1],
    "transformer_depth_middle": -2,
    "transformer_depth_output": [0, 0, 1, 1, 1, 1],
    "num_heads": -1,
    "num_head_channels": 32,
    "context_dim": 64,
    "use_spatial_transformer": True,
    "use_linear_in_transformer": True,
    "legacy": False,
}
FLUX = {
    "image_model": "flux",
    "in_channels": 4,
    "out_channels": 4,
    "patch_size": 2,
    "hidden_size": 128,
    "mlp_ratio": 3,
    "num_heads": 4,
    "depth": 2,
    "depth_single_blocks": 4,
    "axes_dim": [4, 14, 14],
    "theta": 100,
    "qkv_bias": True,
    "guidance_embed": True,
    "context_in_dim": UNET["context_dim"],
    "vec_in_dim": None,
}


def build_unet(dtype: torch.dtype = torch.float32) -> comfy.model_base.BaseModel:
    config = comfy.supported_models.SD15(UNET)
    config.unet_config.update(UNET)
    config.set_inference_dtype(dtype, None)
    return comfy.model_base.BaseModel(config, comfy.model_base.ModelType.V_PREDICTION)


def build_flux(dtype: torch.dtype = torch.float32) -> comfy.model_base.BaseModel:
    """It works in the UNet's latent space."""
    newer = "txt_ids_dims" in FluxParams.__annotations__
    config = comfy.supported_models.Flux(FLUX | ({"txt_ids_dims": []} if newer else {}))
    config.latent_format = comfy.latent_formats.SD15()
    config.set_inference_dtype(dtype, None)
    return config.get_model({})


def load_vae(
    dtype: torch.dtype | None = None, repository: str = "stabilityai/sd-vae-ft-mse"
) -> comfy.sd.VAE:
    # httpcore2 2.19 cannot connect at all if HF_HUB_ETAG_TIMEOUT is above 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    weights = load_file(hf_hub_download(repository, "diffusion_pytorch_model.safetensors"))
    return comfy.sd.VAE(weights, dtype=dtype)


def tokenize(prompt: str) -> torch.Tensor:
    """Indices of the words that the model knows, in whole chunks. Other words are dropped."""
    known = [WORDS.index(word) for word in re.findall(r"[a-z]+", prompt.lower()) if word in WORDS]
    tokens = []
    for start in range(0, max(len(known), 1), CHUNK - 1):
        chunk = [WORDS.index("<start>"), *known[start : start + CHUNK - 1]]
        tokens += chunk + [WORDS.index("<pad>")] * (CHUNK - len(chunk))
    return torch.tensor(tokens)


class WordTable(torch.nn.Module):
    """Embeds each word with the colour before it, which ties "red" to "disc"."""

    def __init__(self) -> None:
        super().__init__()
        self.word = torch.nn.Embedding(len(WORDS), UNET["context_dim"])
        self.colour = torch.nn.Embedding(len(WORDS), UNET["context_dim"])

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        before = tokens.roll(1, dims=-1)
        colours = torch.tensor([WORDS.index(colour) for colour in COLOURS])
        return self.word(tokens) + self.colour(before) * torch.isin(before, colours)[..., None]
