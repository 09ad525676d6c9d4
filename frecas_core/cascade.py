"""The cascade loop, and the trip through pixels between its stages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from .canvas import Size, resize
from .codec import Codec, each_image
from .plan import Plan, Stage

Maps = TypeVar("Maps")


@dataclass(frozen=True)
class Start(Generic[Maps]):
    """What a stage starts from. Its first noisy latent is `clean` with `noise` at `sigmas[0]`."""

    clean: Tensor
    noise: Tensor
    maps: Maps | None  # as the stage before returned them
    source: Tensor | None  # under a mask, the caller's latent at this stage's size


def transition(latent: Tensor, size: Size, codec: Codec, method: str = "bilinear") -> Tensor:
    """Bring a clean latent to `size` by way of pixels, one image at a time."""
    return each_image(lambda one: _encode_at(codec.decode(one), size, codec, method), latent)


def run_cascade(
    plan: Plan,
    latent: Tensor,
    sample: Callable[[Stage, Start[Maps]], tuple[Tensor, Maps | None]],
    codec: Codec,
    noise: Callable[[Stage, Tensor], Tensor],
    mask: Tensor | None = None,
) -> Tensor:
    """Run every stage. `latent` has the target's size, and is all zeros for text to image.

    `sample` returns the stage's last clean prediction and its maps, in a form of its own choosing.
    `noise` returns unit noise like the tensor it is given. `mask` is 1 where the image may change;
    each stage starts from `latent` where it is 0, and `sample` is to keep those cells.
    """
    sizes = [stage.size for stage in (plan.stages if mask is not None else plan.stages[:1])]
    sources = _at_sizes(latent, sizes, codec)
    clean, maps = sources[0], None
    for stage in plan.stages:
        source = None if mask is None else sources[stage.index]
        if stage.index > 0:
            clean = transition(clean, stage.size, codec, plan.upscale_method)
            if mask is not None and source is not None:
                clean = source.to(clean).lerp(clean, resize(mask, stage.size).to(clean))
        clean, maps = sample(stage, Start(clean, noise(stage, clean), maps, source))
    return clean


def _at_sizes(latent: Tensor, sizes: list[Size], codec: Codec) -> list[Tensor]:
    """The latent at each size, for one decode at most."""
    if not latent.any():
        return [latent.new_zeros(*latent.shape[:-2], *size) for size in sizes]
    smaller = [size for size in sizes if size != Size.of(latent)]
    parts: dict[Size, list[Tensor]] = {size: [] for size in smaller}
    for one in latent.split(1) if smaller else ():
        image = codec.decode(one)
        for size, encoded in parts.items():
            encoded.append(_encode_at(image, size, codec, "bilinear"))
    return [torch.cat(parts[size]) if size in parts else latent for size in sizes]


def _encode_at(image: Tensor, size: Size, codec: Codec, method: str) -> Tensor:
    pixels = size.times(codec.cell)
    shrinks = pixels.area < Size.of(image).area and method != "nearest-exact"
    resized = resize(image.float(), pixels, method, antialias=shrinks)
    return codec.encode(resized.clamp(0, 1) if method == "bicubic" else resized)
