"""The pack's nodes. Each converts its inputs, calls the host layer or the core, and returns."""

from typing import Any

from comfy_api.latest import ComfyExtension, io

from .aliases import ALIASES
from .cascade import FreCaSSampler, FreCaSSamplerCustom
from .checked import check_input
from .inspection import FreCaSInspect
from .recipe import FreCaSRecipe
from .regions import (
    MultiDiffusionApplyRegions,
    MultiDiffusionRegion,
    MultiDiffusionRegionEditor,
    MultiDiffusionRegionSampler,
)
from .stages import FreCaSAttentionReuse, FreCaSGuider, FreCaSTransition
from .tiles import MultiDiffusionDecode, MultiDiffusionTiledSampler, MultiDiffusionTiles
from .upscale import FreCaSUpscale

CLASSES = [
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


def finished(node: type[io.ComfyNode]) -> type[io.ComfyNode]:
    """The node with its search words, and with a check of each input."""
    sockets = node.define_schema().inputs

    def define_schema(_: type) -> io.Schema:
        schema = node.define_schema()
        schema.search_aliases = list(ALIASES[schema.node_id])  # an older ComfyUI ignores this
        return schema

    def execute(_: type, **given: Any) -> io.NodeOutput:
        for socket in sockets:
            if (value := given.get(socket.id)) is not None:
                check_input(socket, value)
        return node.execute(**given)

    methods = {"define_schema": classmethod(define_schema), "execute": classmethod(execute)}
    return type(node.__name__, (node,), methods)


NODES = list(map(finished, CLASSES))


class FreCaSExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
