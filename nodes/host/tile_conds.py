"""Makes the spatial parts of conditioning follow their tiles, and names those that cannot."""

import uuid
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from comfy.conds import CONDList, CONDRegular
from torch import Tensor

from ...frecas_core import Size, Window, bounds, crop
from .conds import PLACING, weight_of, weighted
from .control import HintCropper, links_of, stack_crops
from .control_patches import crop_control_patches, stranded_patches
from .hooks import Cond, Options, Run, Sides

LEAST_AREA = 8  # cells; ComfyUI's own least side for an area that it takes from a mask


class Footprint(NamedTuple):
    weight: Tensor  # on the model's device
    support: Tensor  # on the CPU, so that choosing tiles does not wait for the device


class CondCropper:
    """Crops prepared conds, for one run."""

    def __init__(self, run: Run) -> None:
        self.canvas, self.batch, self.device = run.canvas, run.batch, run.device
        self.ndim = len(run.shape)
        self.hints = HintCropper(run.canvas, run.batch)
        crop_control_patches(run)
        self.footprints: dict[tuple[Any, ...], Footprint] = {}

    def footprint(self, cond: Cond) -> Footprint | None:
        """None for a cond that has no place of its own."""
        if "default" in cond or not ("mask" in cond or "area" in cond):
            return None
        key = (cond.get("mask"), repr([cond.get(name) for name in PLACING if name != "mask"]))
        if key not in self.footprints:
            weight = weight_of(cond, self.canvas, self.batch, self.device)
            self.footprints[key] = Footprint(weight, weight.any(0).cpu())
        return self.footprints[key]

    def reach(self, cond: Cond, window: Window) -> Window | None:
        """The part of the tile that the cond's pass sees. None if the cond has no weight there."""
        whole = Window(0, 0, *window.size)
        if (footprint := self.footprint(cond)) is None:
            return whole
        support = crop(footprint.support, window)
        if not support.any():
            return None
        if "area" not in cond:
            return whole
        seen = bounds(support)
        sides = zip(seen.size, window.size, strict=True)
        y, x, height, width = seen.grown_to(Size(*(min(max(a, LEAST_AREA), b) for a, b in sides)))
        y, x = min(max(y, 0), window.height - height), min(max(x, 0), window.width - width)
        return Window(y, x, height, width)

    def crop(self, sides: Sides, windows: Sequence[Window]) -> Sides:
        """The conds for a batch of tiles, which the same conds must reach in the same way."""
        # Conds batch only if they share the very same ControlNet.
        cropped_control = cache(lambda control: self.hints(control, windows))

        def cropped(cond: Cond, seen: Window) -> Cond:
            cond = {**cond, "uuid": uuid.uuid5(cond["uuid"], repr(windows))}
            if footprint := self.footprint(cond):
                cond = weighted(cond, stack_crops(footprint.weight, windows, self.batch), self.ndim)
            if "area" in cond:
                cond["area"] = (seen.height, seen.width, seen.y, seen.x)
            if cond.get("control") is not None:
                cond["control"] = cropped_control(cond["control"])
            inputs = cond["model_conds"]
            cond["model_conds"] = {name: self.crop_input(inputs[name], windows) for name in inputs}
            return cond

        return [
            side and [cropped(c, seen) for c in side if (seen := self.reach(c, windows[0]))]
            for side in sides
        ]

    def crop_input(self, given: CONDRegular, windows: Sequence[Window]) -> CONDRegular:
        """Images of the canvas's size are cropped. Every tile sees other references whole."""

        def on_canvas(value: Any) -> bool:
            is_image = isinstance(value, Tensor) and value.ndim == self.ndim
            return is_image and Size.of(value) == self.canvas

        if on_canvas(given.cond):
            return type(given)(stack_crops(given.cond, windows, self.batch))
        if isinstance(given, CONDList):
            items = given.process_cond(self.batch).cond
            return CONDList(
                [stack_crops(one, windows, self.batch) if on_canvas(one) else one for one in items]
            )
        if isinstance(given.cond, Tensor) and self.batch % len(given.cond):
            return given.process_cond(self.batch)  # or repeating it would put tiles out of step
        return given


def sized_for_tile(cond: Cond, pixels: Size) -> Cond:
    """SDXL is told the size of the image it draws, and that is now a tile."""
    target = {"target_height": pixels.height, "target_width": pixels.width}
    return {"height": pixels.height, "width": pixels.width} | cond | target


def check_can_tile(sides: dict[str, list[Cond]], options: Options) -> None:
    if stranded := stranded_in(sides, options):
        raise ValueError(
            f"{' and '.join(stranded)} cannot follow tiles, and would act in the wrong places. "
            "Remove that (a MultiDiffusion Region can place a prompt), or make the tile as "
            "large as the image."
        )


def stranded_in(sides: dict[str, list[Cond]], options: Options) -> list[str]:
    """The names of what has a place on the canvas, but cannot follow a tile."""
    conds = [cond for side in sides.values() for cond in side]
    controls = [link for cond in conds for link in links_of(cond.get("control"))]
    adapters = options["transformer_options"].get("patches_replace", {}).get("attn2", {}).values()
    after_cfg = options.get("sampler_post_cfg_function", ())
    stranded = {
        "GLIGEN boxes": any("gligen" in cond for cond in conds),
        "An IPAdapter's attn_mask": any(
            settings.get("mask") is not None
            for adapter in adapters
            for settings in getattr(adapter, "kwargs", ())
        ),
        "Advanced-ControlNet's mask": any(
            getattr(control, "mask_cond_hint_original", None) is not None for control in controls
        ),
        "A style model's attn_bias": any("attention_mask_img_shape" in cond for cond in conds),
        "SelfAttentionGuidance": any("SelfAttentionGuidance" in repr(hook) for hook in after_cfg),
    }
    return [name for name, found in stranded.items() if found] + stranded_patches(options)
