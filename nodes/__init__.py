"""The pack's nodes. Each converts its inputs, calls the host layer or the core, and returns."""

from comfy_api.latest import ComfyExtension, io

from .aliases import searchable
from .cascade import FreCaSRecipe, FreCaSSampler, FreCaSSamplerCustom
from .checked import checked
from .inspection import FreCaSInspect
from .regions import (
    MultiDiffusionApplyRegions,
    MultiDiffusionRegion,
    MultiDiffusionRegionEditor,
    MultiDiffusionRegionSampler,
)
from .stages import FreCaSAttentionReuse, FreCaSGuider, FreCaSTransition
from .tiles import MultiDiffusionDecode, MultiDiffusionTiledSampler, MultiDiffusionTiles
from .upscale import FreCaSUpscale

UNCHECKED = [
    FreCaSSampler,
    FreCaSSamplerCustom,
    FreCaSUpscale,
    FreCaSRecipe,
    FreCaSInspect,
    FreCaSTransition,
    FreCaSGuider,
    FreCaSAttentionReuse,
    MultiDiffusionTiles,
    MultiDiffusionTiledSampler,
    MultiDiffusionRegion,
    MultiDiffusionRegionEditor,
    MultiDiffusionApplyRegions,
    MultiDiffusionRegionSampler,
    MultiDiffusionDecode,
]
NODES = list(map(checked, UNCHECKED))


class FreCaSExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return list(map(searchable, NODES))
