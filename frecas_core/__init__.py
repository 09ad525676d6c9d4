"""FreCaS and MultiDiffusion on tensors and callables. Nothing here imports ComfyUI."""

from .canvas import Size, Window, bounds, crop, fuse, resize
from .cascade import Start, run_cascade, run_upscale, transition
from .codec import Codec, tiled_codec
from .colour import match_colour
from .guidance import BandGuidance
from .joint import Tokens, attend_in_parts, joint_parts
from .levels import entry_sigma, late_sigmas
from .maps import MapRecorder, fit_maps, reuse_joint_maps, reuse_maps
from .plan import Native, Plan, Stage
from .planner import plan_cascade
from .recipe import Recipe
from .regions import background_weight, core_of, fit_mask
from .tiling import Tiling
from .upscale import plan_upscale
from .windowed import windowed_attention

__all__ = [
    "BandGuidance",
    "Codec",
    "MapRecorder",
    "Native",
    "Plan",
    "Recipe",
    "Size",
    "Stage",
    "Start",
    "Tiling",
    "Tokens",
    "Window",
    "attend_in_parts",
    "background_weight",
    "bounds",
    "core_of",
    "crop",
    "entry_sigma",
    "fit_maps",
    "fit_mask",
    "fuse",
    "joint_parts",
    "late_sigmas",
    "match_colour",
    "plan_cascade",
    "plan_upscale",
    "resize",
    "reuse_joint_maps",
    "reuse_maps",
    "run_cascade",
    "run_upscale",
    "tiled_codec",
    "transition",
    "windowed_attention",
]
