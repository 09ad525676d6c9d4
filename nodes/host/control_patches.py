"""Makes the ControlNets that are applied as model patches follow their tiles."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any

from comfy.ldm.common_dit import pad_to_patch_size
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ...frecas_core import Size, Window
from .control import beside_the_model, fill, stack_crops
from .hooks import TILES, Options, Run, wrap

QWEN, Z_IMAGE = "DiffSynthCnetPatch", "ZImageControlPatch"
PLACELESS = "UsoStyleProjectorPatch"


def stranded_patches(options: Options) -> list[str]:
    """Other patches that bring a network of their own, which would see its whole hint in a tile."""
    slots = options["transformer_options"].get("patches", {}).values()
    names = {type(p).__name__ for slot in slots for p in slot if hasattr(p, "model_patch")}
    return sorted(names - {QWEN, Z_IMAGE, PLACELESS})


def crop_control_patches(run: Run) -> None:
    @cache
    def hint_of(patch: Any) -> Tensor:
        pixels = run.canvas.times(patch.vae.spacial_compression_encode())
        names = ("image",) if type(patch).__name__ == QWEN else ("image", "inpaint_image")
        images = (getattr(patch, name) for name in names)
        fitted = [
            None if image is None else fill(image.movedim(-1, 1), pixels, "area").movedim(1, -1)
            for image in images
        ]
        return beside_the_model(lambda: patch.encode_latent_cond(*fitted))

    def apply_model(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        x, *inputs, options = args
        if TILES not in options or "patches" not in options:
            return executor(*args, **kwargs)

        @cache  # Z-Image's sits in two slots, and carries its state from one to the other
        def cropped(patch: Any) -> Any:
            return _for_tiles(patch, hint_of(patch), options[TILES][1], run.batch, x)

        patches = {
            name: [cropped(p) if type(p).__name__ in (QWEN, Z_IMAGE) else p for p in slot]
            for name, slot in options["patches"].items()
        }
        return executor(x, *inputs, {**options, "patches": patches}, **kwargs)

    wrap(run.guider.model_options, WrappersMP.APPLY_MODEL, TILES, apply_model)


def _for_tiles(patch: Any, hint: Tensor, windows: Sequence[Window], batch: int, x: Tensor) -> Any:
    """A copy that holds the tiles' crops, and finds them to be of the size that it needs."""
    crops = stack_crops(hint, windows, batch).to(x.device)
    if Size.of(crops) != Size.of(x):  # a pass over an area, where ComfyUI squeezes the hint too
        return patch
    crops = crops.tile(len(x) // len(crops), *[1] * (crops.ndim - 1))
    part = copy.copy(patch)
    if type(patch).__name__ == QWEN:
        part.encoded_image = patch.model_patch.model.process_input_latent_image(crops)
    else:
        crops = part.encoded_image = pad_to_patch_size(crops, (2, 2))
    part.encoded_image_size = Size.of(crops).times(patch.vae.spacial_compression_encode())
    return part
