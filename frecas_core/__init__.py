"""FreCaS and MultiDiffusion on tensors and callables. Nothing here imports ComfyUI."""

from .canvas import Size, Window, crop, fuse, resize
from .cascade import Codec, Start, run_cascade, transition
from .guidance import BandGuidance
from .levels import entry_sigma, late_sigmas
from .maps import MapRecorder, fit_maps, reuse_maps
from .plan import Native, Plan, Stage, plan_cascade
from .recipe import Recipe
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
    "Window",
    "crop",
    "entry_sigma",
    "fit_maps",
    "fuse",
    "late_sigmas",
    "plan_cascade",
    "resize",
    "reuse_maps",
    "run_cascade",
    "transition",
    "windowed_attention",
]
