"""The words that people type into the node search."""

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
