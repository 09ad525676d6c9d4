"""Loads the small model as a checkpoint loader would: MODEL, CLIP and VAE."""

import comfy.model_base
import comfy.model_management
import comfy.supported_models
import torch
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import ComfyExtension, io
from safetensors.torch import load_file

from .network import UNET, WEIGHTS, WordTable, load_vae, tokenize
from .scenes import SIDE


def weights_under(prefix):
    weights = load_file(WEIGHTS)
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def load_model(dtype=torch.float32):
    config = comfy.supported_models.SD15(UNET)
    config.unet_config.update(UNET)
    config.set_inference_dtype(dtype, None)
    model = comfy.model_base.BaseModel(config, comfy.model_base.ModelType.V_PREDICTION)
    model.diffusion_model.load_state_dict(weights_under("unet."))
    patcher = ModelPatcher(model, comfy.model_management.get_torch_device(), torch.device("cpu"))
    patcher.model_options["frecas_native_size"] = SIDE
    return patcher


class SmallClip:
    """As much of a CLIP as CLIPTextEncode uses."""

    def __init__(self):
        self.table = WordTable().requires_grad_(False)
        self.table.load_state_dict(weights_under("text."))

    def tokenize(self, text):
        return tokenize(text)

    def encode_from_tokens_scheduled(self, tokens):
        return [[self.table(tokens[None]), {}]]

    def __call__(self, text):
        return self.encode_from_tokens_scheduled(self.tokenize(text))


class SmallModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        outputs = [io.Model.Output(), io.Clip.Output(), io.Vae.Output()]
        return io.Schema(node_id="SmallModelLoader", inputs=[], outputs=outputs)

    @classmethod
    def execute(cls):
        return io.NodeOutput(load_model(), SmallClip(), load_vae())


class SmallModelExtension(ComfyExtension):
    async def get_node_list(self):
        return [SmallModelLoader]
