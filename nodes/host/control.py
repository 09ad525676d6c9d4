"""ControlNets and T2I adapters that see only the tiles of one network call."""

import copy
from collections.abc import Iterator, Sequence

import torch
from comfy.controlnet import ControlBase
from comfy.utils import common_upscale, repeat_to_batch_size
from torch import Tensor

from ...frecas_core import Size, Window, crop


def links_of(control: ControlBase | None) -> Iterator[ControlBase]:
    while control is not None:
        yield control
        control = control.previous_controlnet


def chain(first: ControlBase | None, then: ControlBase | None) -> ControlBase | None:
    """Both chains as one, leaving the originals as they are."""
    if first is None or then is None:
        return first or then
    return first.copy().set_previous_controlnet(chain(first.previous_controlnet, then))


def stack_crops(canvas: Tensor, windows: Sequence[Window], batch: int) -> Tensor:
    """The layout of all that goes with a batch of tiles: every image of one tile, then the next."""
    return torch.cat([repeat_to_batch_size(crop(canvas, window), batch) for window in windows])


class HintCropper:
    """Fits each hint to the canvas once in a run, as ComfyUI would, and crops it for each call."""

    def __init__(self, canvas: Size, batch: int) -> None:
        self.canvas, self.batch = canvas, batch
        self.fitted: dict[tuple[ControlBase, Tensor], Tensor] = {}

    def __call__(self, control: ControlBase, windows: Sequence[Window]) -> ControlBase:
        # Not control.copy(): this has been prepared, which for a ControlLora builds a network.
        part = copy.copy(control)
        part.cond_hint = part.control_input = None
        part.cond_hint_original = self.crops(control, control.cond_hint_original, windows)
        part.extra_concat_orig = [
            self.crops(control, c, windows) for c in control.extra_concat_orig
        ]
        if control.previous_controlnet is not None:
            part.previous_controlnet = self(control.previous_controlnet, windows)
        clones = getattr(control, "multigpu_clones", {})
        part.multigpu_clones = {device: self(clone, windows) for device, clone in clones.items()}
        return part

    def crops(self, control: ControlBase, hint: Tensor, windows: Sequence[Window]) -> Tensor:
        cell = control.compression_ratio
        if control.vae is not None:
            cell *= control.vae.spacial_compression_encode()
        if (control, hint) not in self.fitted:
            height, width = self.canvas.times(cell)
            self.fitted[control, hint] = common_upscale(
                hint, width, height, control.upscale_algorithm, "center"
            )
        pixels = [window.times(cell) for window in windows]
        return stack_crops(self.fitted[control, hint], pixels, self.batch)
