"""A node that gives random networks and prompts, for timing."""

from comfy.model_management import get_torch_device, unet_dtype
from comfy_api.latest import ComfyExtension, io

from .networks import TINY_VAE, TRUE_SIZE, build_model, build_vae, random_prompt

NATIVE = {"SD1.5": 512, "SD2.1": 512, "SDXL": 1024}
# A tenth of the width and a tenth of the tokens, which keeps attention's share of the work.
REDUCED_NATIVE = {"SD1.5": 128, "SD2.1": 128, "SDXL": 320}
NARROW = {"model_channels": 32, "context_dim": 128}
SHALLOW_SDXL = {
    "num_res_blocks": [1, 1, 1],
    "transformer_depth": [0, 1, 5],
    "transformer_depth_middle": 5,
    "transformer_depth_output": [0, 0, 1, 1, 5, 5],
}


class RandomModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        return io.Schema(
            node_id="RandomModelLoader",
            inputs=[io.Combo.Input("family", list(TRUE_SIZE)), io.Boolean.Input("reduced")],
            outputs=[
                io.Model.Output(),
                io.Vae.Output(),
                io.Conditioning.Output("positive"),
                io.Conditioning.Output("negative"),
            ],
        )

    @classmethod
    def execute(cls, family, reduced):
        if reduced:
            changes = NARROW | (SHALLOW_SDXL if family == "SDXL" else {})
            model = build_model(family, REDUCED_NATIVE[family], **changes)
        else:
            model = build_model(family, NATIVE[family], unet_dtype(), get_torch_device())
        vae = build_vae(None, **TINY_VAE if reduced else {})
        return io.NodeOutput(model, vae, random_prompt(model, 1), random_prompt(model, 2))


class RandomModelExtension(ComfyExtension):
    async def get_node_list(self):
        return [RandomModelLoader]
