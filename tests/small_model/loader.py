"""Loads a small model as a checkpoint loader would: MODEL, CLIP and VAE."""

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import ComfyExtension, io
from safetensors.torch import load_file

from .network import WEIGHTS, WordTable, build_flux, build_unet, load_vae, tokenize
from .scenes import SIDE


def weights_under(prefix, kind):
    weights = load_file(WEIGHTS[kind])
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def load_model(dtype=torch.float32, kind="unet"):
    model = {"unet": build_unet, "flux": build_flux}[kind](dtype)
    weights = model.model_config.process_unet_state_dict(weights_under("unet.", kind))
    model.diffusion_model.load_state_dict(weights)
    patcher = ModelPatcher(model, comfy.model_management.get_torch_device(), torch.device("cpu"))
    patcher.model_options["frecas_native_size"] = SIDE
    return patcher


class SmallClip:
    """As much of a CLIP as CLIPTextEncode uses."""

    def __init__(self, kind="unet"):
        self.table = WordTable().requires_grad_(False)
        self.table.load_state_dict(weights_under("text.", kind))

    def tokenize(self, text):
        return tokenize(text)

    def encode_from_tokens_scheduled(self, tokens):
        return [[self.table(tokens[None]), {"pooled_output": None}]]

    def __call__(self, text):
        return self.encode_from_tokens_scheduled(self.tokenize(text))


class SmallModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        outputs = [io.Model.Output(), io.Clip.Output(), io.Vae.Output()]
        inputs = [io.Combo.Input("kind", list(WEIGHTS), optional=True)]
        return io.Schema(node_id="SmallModelLoader", inputs=inputs, outputs=outputs)

    @classmethod
    def execute(cls, kind="unet"):
        return io.NodeOutput(load_model(kind=kind), SmallClip(kind), load_vae())


class SmallModelExtension(ComfyExtension):
    async def get_node_list(self):
        return [SmallModelLoader]
