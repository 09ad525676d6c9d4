"""The cascade loop, and the trip through pixels between its stages."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .canvas import Size, resize
from .codec import Codec, each_image
from .limits import check_area
from .plan import Plan, Stage


@dataclass(frozen=True)
class Start[Maps]:
    """What a stage starts from. Its first noisy latent is `clean` with `noise` at `sigmas[0]`."""

    clean: Tensor
    noise: Tensor
    maps: Maps | None  # as the stage before returned them
    source: Tensor | None  # under a mask, the caller's latent at this stage's size


type Sample[Maps] = Callable[[Stage, Start[Maps]], tuple[Tensor, Maps | None]]
type Noise = Callable[[Stage, Tensor], Tensor]


def transition(latent: Tensor, size: Size, codec: Codec, method: str = "bilinear") -> Tensor:
    """Bring a clean latent to `size` by way of pixels, one image at a time."""
    check_area("The size", size.times(codec.cell))
    return each_image(lambda one: _encode_at(codec.decode(one), size, codec, method), latent)


def run_cascade[Maps](
    plan: Plan,
    latent: Tensor,
    sample: Sample[Maps],
    codec: Codec,
    noise: Noise,
    mask: Tensor | None = None,
) -> Tensor:
    """Run every stage. `latent` has the target's size, and is all zeros for text to image.

    `sample` returns the stage's last clean prediction and its maps, in a form of its own choosing.
    `noise` returns unit noise like the tensor it is given. `mask` is 1 where the image may change;
    each stage starts from `latent` where it is 0, and `sample` is to keep those cells.
    A stage that returns no maps passes on those that it was given.
    """
    sizes = [stage.size for stage in (plan.stages if mask is not None else plan.stages[:1])]
    sources = _at_sizes(latent, sizes, codec)

    def enter(stage: Stage, result: Tensor) -> tuple[Tensor, Tensor | None]:
        source = None if mask is None else sources[stage.index]
        if stage.index == 0:
            return sources[0], source
        clean = transition(result, stage.size, codec, plan.upscale_method)
        if mask is not None and source is not None:
            clean = source.to(clean).lerp(clean, resize(mask, stage.size).to(clean))
        return clean, source

    return _run_stages(plan, latent, enter, sample, noise)


def run_upscale[Maps](
    plan: Plan, images: Tensor, sample: Sample[Maps], codec: Codec, noise: Noise
) -> Tensor:
    """Run a plan from `plan_upscale`. The first two stages start from `images`, of any size."""

    def enter(stage: Stage, result: Tensor) -> tuple[Tensor, None]:
        method = plan.upscale_method
        if stage.index > 1:
            return transition(result, stage.size, codec, method), None
        return each_image(lambda one: _encode_at(one, stage.size, codec, method), images), None

    return _run_stages(plan, images, enter, sample, noise)


def _run_stages[Maps](
    plan: Plan,
    result: Tensor,
    enter: Callable[[Stage, Tensor], tuple[Tensor, Tensor | None]],
    sample: Sample[Maps],
    noise: Noise,
) -> Tensor:
    """`enter` gives a stage's clean latent and its source, from the result so far."""
    maps = None
    for stage in plan.stages:
        clean, source = enter(stage, result)
        result, recorded = sample(stage, Start(clean, noise(stage, clean), maps, source))
        maps = maps if recorded is None else recorded
    return result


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
