"""Records and reuses cross-attention maps, whichever way ComfyUI batches the prompts.

A map belongs to a prompt's tensor and lies on the whole canvas. So it outlives the uuids of one
guider, and a pass over an area or a tile records or reads just its own part.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.samplers import CFGGuider
from einops import rearrange
from torch import Tensor
from torch.nn.functional import pad

from ...frecas_core import (
    MapRecorder,
    Size,
    Window,
    crop,
    fit_maps,
    fuse,
    reuse_joint_maps,
    reuse_maps,
)
from .ahead import level_of
from .attention import Patch, attend, call_patched, grid_of
from .conds import area_of, prompt_of
from .families import family_of
from .hooks import MAPS, TILES, Options, Sides, with_transformer_options, wrap
from .joint import Call, Layout, call_overridden

type PromptMaps = dict[Tensor, Tensor]
type Fit = Callable[[Size, tuple[int, int], torch.device, torch.dtype], Tensor]


class View(NamedTuple):
    """One latent batch within a network call: its prompt, and where it lies."""

    prompt: Tensor
    window: Window
    canvas: Size


class MapExchange:
    """For one run: blends in `stored`, and records the last prediction below `record_below`."""

    def __init__(self, stored: PromptMaps | None, weight: float, record_below: float = 0) -> None:
        self.stored = stored if stored and weight else {}
        self.weight = weight
        self.record_below = record_below
        self.sigma = math.inf
        self.pieces: dict[View, Tensor] = {}
        self.fitted = lru_cache(maxsize=8)(partial(_fit, self.stored))

    def attach(self, guider: CFGGuider) -> None:
        """To a guider with options of its own, if its family is known."""
        if family := family_of(guider.model_patcher.model):
            self.transformer = family.transformer
            wrap(guider.model_options, WrappersMP.CALC_COND_BATCH, MAPS, self.name_views)
            wrap(guider.model_options, WrappersMP.APPLY_MODEL, MAPS, self.apply_model)

    def recorded(self) -> PromptMaps:
        grouped = defaultdict(list)
        for view, maps in self.pieces.items():
            grouped[view.prompt, view.canvas].append((view.window, maps, 1.0))
        return {prompt: fuse(canvas, pieces) for (prompt, canvas), pieces in grouped.items()}

    def name_views(
        self,
        executor: WrapperExecutor,
        model: Any,
        conds: Sides,
        x: Tensor,
        sigma: Tensor,
        options: Options,
    ) -> list[Tensor]:
        if self.record_below and (level := level_of(sigma)) != self.sigma:
            self.sigma = level
            if level < self.record_below:
                self.pieces = {}
        size = Size.of(x)
        canvas, tiles = options["transformer_options"].get(TILES, (size, [Window(0, 0, *size)]))
        views = {}
        for index, side in enumerate(conds):
            for cond in side or ():
                y, x0, height, width = area_of(cond, size)
                views[index, cond["uuid"]] = [
                    View(prompt_of(cond), Window(tile.y + y, tile.x + x0, height, width), canvas)
                    for tile in tiles
                ]
        return executor(model, conds, x, sigma, with_transformer_options(options, **{MAPS: views}))

    def apply_model(self, executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Tensor:
        x, _, _, context, _, options = args
        recorder = MapRecorder() if self.sigma < self.record_below else None
        if MAPS not in options or not (recorder or self.stored):
            return executor(*args, **kwargs)
        chunks = zip(options["cond_or_uncond"], options["uuids"], strict=True)
        views = tuple(view for chunk in chunks for view in options[MAPS][chunk])
        blend = Blend(recorder, partial(self.fitted, views) if self.stored else None, self.weight)
        if self.transformer:
            around = partial(blend.in_transformer, Layout.of(self.transformer, args, kwargs))
            output = call_overridden(executor, args, kwargs, around)
        else:
            patch = partial(blend.in_unet, context.shape[:2])
            output = call_patched(
                executor, args, kwargs, "attn2", lambda other: partial(patch, other)
            )
        if recorder and recorder.blocks:
            for view, maps in zip(
                views, recorder.average(Size.of(x)).chunk(len(views)), strict=True
            ):
                # Batched prompts are repeated to a common length. The first pass at a level is
                # the true one: PAG and its kin follow it with a perturbed one.
                length = maps.shape[1] if self.transformer else view.prompt.shape[1]
                self.pieces.setdefault(view, maps.unflatten(1, (-1, length)).sum(1))
        return output


class Blend(NamedTuple):
    """What happens in the attention calls of one pass through the network."""

    recorder: MapRecorder | None
    fit: Fit | None
    weight: float

    def in_unet(
        self,
        context_shape: torch.Size,
        occupant: Patch | None,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        block: Options,
    ) -> Tensor:
        grid = grid_of(block)
        if q.shape[:2] != (context_shape[0], grid.area) or k.shape[:2] != context_shape:
            return (occupant or attend)(q, k, v, block)  # another patch rearranged the tokens
        if self.recorder:
            self.recorder.add(q, k, block["n_heads"], grid)
        if not self.fit:
            return (occupant or attend)(q, k, v, block)
        plain = attend(q, k, v, block)
        fitted = self.fit(grid, (len(k), k.shape[1]), q.device, q.dtype)
        blended = reuse_maps(plain, v, fitted, self.weight)
        return occupant(q, k, v, block) + (blended - plain) if occupant else blended

    def in_transformer(self, layout: Layout, call: Call) -> Tensor:
        attended = call.run()
        if (reading := layout.reading(call)) is None:
            return attended
        (rows, block, text), (batch, heads, keys, _) = reading, call.k.shape
        image = call._replace(q=call.q[:, :, rows], mask=call.among(rows, slice(None)))
        k, v, mask = call.k[:, :, :text], call.v[:, :, :text], call.among(rows, slice(text))
        if self.recorder:
            padding = 0 if mask is None or mask.shape[-2] > 1 else mask.reshape(-1, 1, 1, text)
            self.recorder.add(_merged(image.q), _merged(k), heads, layout.grid, block, padding)
        if not self.fit:
            return attended
        fitted = self.fit(layout.grid, (batch, text), k.device, k.dtype)
        fitted = crop(fitted.mT.unflatten(-1, layout.grid), block).flatten(2).mT
        if keys == text:
            return reuse_maps(attended, _merged(v), fitted, self.weight)
        to_text = image._replace(v=pad(torch.ones_like(v), (0, 0, 0, keys - text))).run()
        among_text = image._replace(k=k, v=v, mask=mask).run()
        attended[:, rows] = reuse_joint_maps(
            attended[:, rows], among_text, to_text, _merged(v), fitted, self.weight
        )
        return attended


def maps_of(stored: PromptMaps, prompt: Tensor) -> Tensor | None:
    """Flux 2 pads a prompt anew in each run, on the left, so there the contents must decide."""
    if prompt in stored:
        return stored[prompt]
    for known, maps in stored.items():
        padding = max(0, known.shape[1] - prompt.shape[1])
        if torch.equal(known.to(prompt), pad(prompt, (0, 0, padding, 0))):
            return maps
    return None


def _merged(heads: Tensor) -> Tensor:
    return rearrange(heads, "b heads n d -> b n (heads d)")


def _fit(
    stored: PromptMaps,
    views: tuple[View, ...],
    grid: Size,
    context_shape: tuple[int, int],
    device: torch.device,
    dtype: torch.dtype,
) -> Tensor:
    """The stored maps for one call's rows. A prompt without any gets zeros, and is left alone."""
    rows, tokens = context_shape
    batch = rows // len(views)
    parts = []
    for prompt, window, canvas in views:
        if (maps := maps_of(stored, prompt)) is not None:
            fitted = fit_maps(maps.to(device), grid, (window, canvas))
            parts.append(pad(fitted, (0, tokens - maps.shape[1])).expand(batch, -1, -1))
        else:
            parts.append(torch.zeros(batch, grid.area, tokens, device=device))
    return torch.cat(parts).to(dtype)
