"""The words that people type into the node search."""

from comfy_api.latest import io

HIRES = ("hires fix", "highres fix", "high resolution", "upscale", "cascade")
TILED = ("tiled", "tiled diffusion", "panorama", "360", "seamless texture")
REGIONAL = ("regional prompt", "regional conditioning", "area prompt", "latent couple")

ALIASES = {
    "FreCaSSampler": (*HIRES, "4k", "8k", "ksampler"),
    "FreCaSSamplerCustom": (*HIRES, "custom sampler"),
    "FreCaSRecipe": ("hires fix settings", "cascade settings", "preset"),
    "FreCaSUpscale": ("upscale", "enlarge image", "tiled upscale", "hires fix", "add detail"),
    "FreCaSInspect": ("heat map", "attention map", "preview stages", "debug"),
    "FreCaSTransition": ("latent upscale", "renoise", "next stage"),
    "FreCaSGuider": ("frequency cfg", "fa-cfg", "detail guidance"),
    "FreCaSAttentionReuse": ("attention map", "keep layout"),
    "MultiDiffusionTiles": TILED,
    "MultiDiffusionTiledSampler": (*TILED, "tiled ksampler", "tiled img2img"),
    "MultiDiffusionRegion": (*REGIONAL, "mask prompt"),
    "MultiDiffusionRegionEditor": (*REGIONAL, "draw boxes", "bounding box", "layout"),
    "MultiDiffusionApplyRegions": REGIONAL,
    "MultiDiffusionRegionSampler": (*REGIONAL, "regional sampler"),
    "MultiDiffusionDecode": ("tiled vae", "vae decode", "seamless decode", "circular decode"),
}


def searchable(node: type[io.ComfyNode]) -> type[io.ComfyNode]:
    """The node with its aliases. A ComfyUI that predates them never reads the field."""

    def define_schema(_: type) -> io.Schema:
        schema = node.define_schema()
        schema.search_aliases = list(ALIASES[schema.node_id])
        return schema

    return type(node.__name__, (node,), {"define_schema": classmethod(define_schema)})
