"""Reaches a UNet's attention blocks, beside other packs' patches, and windows self-attention."""

from collections.abc import Callable
from functools import partial
from typing import Any

from comfy.ldm.modules.attention import optimized_attention
from comfy.model_base import BaseModel
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ...frecas_core import Size, windowed_attention
from .families import family_of
from .hooks import WINDOWS, Options, Run, Wrapper, before_each_run, wrap
from .joint import windowed_transformer

type Patch = Callable[[Tensor, Tensor, Tensor, Options], Tensor]


def attend(q: Tensor, k: Tensor, v: Tensor, block: Options) -> Tensor:
    """The kernel that ComfyUI would have used."""
    return optimized_attention(
        q, k, v, block["n_heads"], attn_precision=block["attn_precision"], transformer_options=block
    )


def grid_of(block: Options) -> Size:
    return Size(*block["activations_shape"][-2:])


def call_patched(
    executor: WrapperExecutor,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    slot: str,
    around: Callable[[Patch | None], Patch],
) -> Tensor:
    """Go on with an APPLY_MODEL call, with `around(occupant)` in `slot` of every block.

    This happens per call because IPAdapter's kind of pack cannot share a slot on the model.
    """
    *inputs, options = args
    unet = executor.class_obj.diffusion_model
    blocks = [
        (part, index)
        for part, count in (
            ("input", len(unet.input_blocks)),
            ("middle", 1),
            ("output", len(unet.output_blocks)),
        )
        for index in range(count)
    ]
    replaced = options.get("patches_replace", {})
    patches = dict.fromkeys(blocks, around(None))
    patches |= {block: around(occupant) for block, occupant in replaced.get(slot, {}).items()}
    return executor(*inputs, {**options, "patches_replace": {**replaced, slot: patches}}, **kwargs)


def window_attention(options: Options, model: BaseModel, side: int) -> None:
    """Limit self-attention to windows of `side` latent cells, if the family is known."""
    if (family := family_of(model)) is None:
        return

    def prepare(run: Run) -> None:
        layout = family.transformer
        wrapper = windowed_transformer(layout, model, side) if layout else _windowed_unet(side)
        wrap(run.guider.model_options, WrappersMP.APPLY_MODEL, WINDOWS, wrapper)

    before_each_run(options, WINDOWS, prepare)


def _windowed_unet(side: int) -> Wrapper:
    def windowed(q: Tensor, k: Tensor, v: Tensor, block: Options) -> Tensor:
        grid = grid_of(block)
        if not q.shape[1] == k.shape[1] == grid.area:  # another patch has rearranged the tokens
            return attend(q, k, v, block)
        shrunk = round(max(block["original_shape"][-2:]) / max(grid))
        window = max(2, side // shrunk)
        return windowed_attention(partial(attend, block=block), q, k, v, grid, window)

    def apply_model(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        return call_patched(executor, args, kwargs, "attn1", lambda occupant: occupant or windowed)

    return apply_model
