"""The pack's nodes. Each converts its inputs, calls the host layer or the core, and returns."""

from comfy_api.latest import ComfyExtension, io

from .cascade import FreCaSRecipe, FreCaSSampler, FreCaSSamplerCustom
from .stages import FreCaSAttentionReuse, FreCaSGuider, FreCaSTransition

NODES = [
    FreCaSSampler,
    FreCaSSamplerCustom,
    FreCaSRecipe,
    FreCaSTransition,
    FreCaSGuider,
    FreCaSAttentionReuse,
]


class FreCaSExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
