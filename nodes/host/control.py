"""ControlNets and T2I adapters that see only the tiles of one network call."""

import copy
from collections.abc import Callable, Iterator, Sequence

import comfy.model_management
import torch
from comfy.controlnet import ControlBase
from comfy.utils import common_upscale, repeat_to_batch_size
from torch import Tensor

from ...frecas_core import Size, Window, crop
from .vae import codec_of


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


def beside_the_model(encode: Callable[[], Tensor]) -> Tensor:
    """VAE work in the middle of a run, which may push the model off the device."""
    loaded = comfy.model_management.loaded_models(only_currently_used=True)
    encoded = encode()
    # A network that outlives its MODEL is listed as None.
    comfy.model_management.load_models_gpu([model for model in loaded if model is not None])
    return encoded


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
        if control.vae is not None:  # the crops are latents already
            part.vae = part.latent_format = None
            part.preprocess_image = lambda latent: latent
        part.extra_concat_orig = [
            self.crops(control, c, windows) for c in control.extra_concat_orig
        ]
        if control.previous_controlnet is not None:
            part.previous_controlnet = self(control.previous_controlnet, windows)
        clones = getattr(control, "multigpu_clones", {})
        part.multigpu_clones = {device: self(clone, windows) for device, clone in clones.items()}
        return part

    def crops(self, control: ControlBase, hint: Tensor, windows: Sequence[Window]) -> Tensor:
        if (control, hint) not in self.fitted:
            self.fitted[control, hint] = self.fit(control, hint)
        pixels = [window.times(control.compression_ratio) for window in windows]
        return stack_crops(self.fitted[control, hint], pixels, self.batch)

    def fit(self, control: ControlBase, hint: Tensor) -> Tensor:
        size = self.canvas.times(control.compression_ratio)
        if control.vae is None or hint is not control.cond_hint_original:
            return fill(hint, size, control.upscale_algorithm)
        codec = codec_of(control.vae)
        image = fill(hint, size.times(codec.cell), control.upscale_algorithm)
        latent = beside_the_model(lambda: codec.encode(control.preprocess_image(image)))
        return control.latent_format.process_in(latent) if control.latent_format else latent


def fill(images: Tensor, size: Size, method: str) -> Tensor:
    """As ComfyUI fits a hint: scaled to cover `size`, and cropped about the centre."""
    return common_upscale(images, size.width, size.height, method, "center")
