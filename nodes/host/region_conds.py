"""Adds the regions' prompts to a run, so that ComfyUI prepares them like its own."""

from typing import NamedTuple

import comfy.hooks
import comfy.sampler_helpers
import comfy.samplers
from comfy.model_patcher import ModelPatcher
from comfy.samplers import CFGGuider
from torch import Tensor

from .control import chain
from .hooks import REGIONS, Cond, Options
from .sampling import Conditioning

# The images that an inpainting or edit model works on, and a distilled model's guidance.
INHERITED = (
    "concat_latent_image",
    "concat_mask",
    "reference_latents",
    "reference_latents_method",
    "guidance",
)


class Region(NamedTuple):
    positive: Conditioning
    negative: Conditioning | None
    mask: Tensor  # (images, height, width) in 0..1, of any size
    weight: float


def ready_for_hooks(model: ModelPatcher, regions: tuple[Region, ...]) -> ModelPatcher:
    """A guider may swap its model for one that can take hooks, when it is given conds with any."""
    guider = CFGGuider(model)
    for region in regions:
        guider.set_conds(region.positive, region.negative or [])
    return guider.model_patcher


def add_region_conds(guider: CFGGuider, regions: tuple[Region, ...]) -> None:
    """Each new cond is tagged with its region's index. It gets its mask at each prediction."""
    positive, negative = guider.conds["positive"], guider.conds.get("negative", [])
    both_sides = [cond for cond in positive if cond.get("control_apply_to_uncond")]
    if negative:
        comfy.samplers.apply_empty_x_to_equal_area(
            both_sides, negative, "control", list.__getitem__
        )
    added_positive, added_negative = [], []
    for index, region in enumerate(regions):
        own_positive = comfy.sampler_helpers.convert_cond(region.positive)
        own_negative = comfy.sampler_helpers.convert_cond(
            region.negative or _matching_negative(own_positive, negative)
        )
        controls: dict[tuple[object, object], object] = {}
        added_positive += [_inherit(cond, index, positive, controls) for cond in own_positive]
        added_negative += [_inherit(cond, index, negative, controls) for cond in own_negative]
    positive += added_positive
    if "negative" in guider.conds:
        negative += added_negative
    comfy.samplers.preprocess_conds_hooks({"regions": added_positive + added_negative})
    if any("hooks" in cond for cond in added_positive + added_negative):
        _register_hooks(guider)


def _matching_negative(own_positive: list[Cond], shared: list[Cond]) -> Conditioning:
    """Guidance would multiply a LoRA or ControlNet that the negative lacked, so it gets them."""
    own = {key: own_positive[0][key] for key in ("control", "hooks") if key in own_positive[0]}
    if not own:
        return []
    return [[None, {k: v for k, v in cond.items() if k != "control"} | own] for cond in shared]


def _inherit(
    cond: Cond, index: int, background: list[Cond], controls: dict[tuple[object, object], object]
) -> Cond:
    """What the sampler's own conditioning lays over the whole canvas holds in regions too."""
    whole = next((c for c in background if "mask" not in c and "area" not in c), {})
    cond = {key: whole[key] for key in INHERITED if key in whole} | cond
    pair = cond.get("control"), whole.get("control")
    if pair != (None, None):
        cond["control"] = controls.setdefault(pair, chain(*pair))
    return cond | {REGIONS: index, "control_apply_to_uncond": False}


def _register_hooks(guider: CFGGuider) -> None:
    """ComfyUI registered the hooks of its own conds before ours came, so start again with all."""
    model = guider.model_patcher
    scratch: Options = {"transformer_options": {}}
    model.restore_hook_patches()
    comfy.sampler_helpers.prepare_model_patcher(model, guider.conds, scratch)
    guider.model_options["registered_hooks"] = (
        scratch.get("registered_hooks") or comfy.hooks.HookGroup()
    )
    comfy.samplers.filter_registered_hooks_on_conds(guider.conds, guider.model_options)
    model.hook_mode = comfy.hooks.EnumHookMode.MaxSpeed  # the sampler puts it back afterwards
