"""Records and reuses cross-attention maps, whichever way ComfyUI batches the prompts.

A map belongs to a prompt's tensor and lies on the whole canvas. So it outlives the uuids of one
guider, and a pass over an area or a tile records or reads just its own part.
"""

import math
from collections import defaultdict
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor
from torch.nn.functional import pad

from ...frecas_core import MapRecorder, Size, Window, fit_maps, fuse, reuse_maps
from .attention import Patch, attend, call_patched, grid_of
from .conds import area_of, prompt_of
from .hooks import MAPS, TILES, Options, Sides, with_transformer_options, wrap

PromptMaps = dict[Tensor, Tensor]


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

    def attach(self, options: Options) -> None:
        wrap(options, WrappersMP.CALC_COND_BATCH, MAPS, self.name_views)
        wrap(options, WrappersMP.APPLY_MODEL, MAPS, self.apply_model)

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
        if self.record_below and (level := float(sigma[0])) != self.sigma:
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

        def patch(
            occupant: Patch | None, q: Tensor, k: Tensor, v: Tensor, block: Options
        ) -> Tensor:
            grid = grid_of(block)
            if q.shape[:2] != (len(x), grid.area) or k.shape[:2] != context.shape[:2]:
                return (occupant or attend)(q, k, v, block)  # another patch rearranged the tokens
            if recorder:
                recorder.add(q, k, block["n_heads"], grid)
            if not self.stored:
                return (occupant or attend)(q, k, v, block)
            plain = attend(q, k, v, block)
            fitted = self.fitted(views, grid, k.shape[:2], q.device, q.dtype)
            blended = reuse_maps(plain, v, fitted, self.weight)
            return occupant(q, k, v, block) + (blended - plain) if occupant else blended

        output = call_patched(executor, args, kwargs, "attn2", lambda other: partial(patch, other))
        if recorder and recorder.blocks:
            for view, maps in zip(
                views, recorder.average(Size.of(x)).chunk(len(views)), strict=True
            ):
                # Batched prompts are repeated to a common length. The first pass at a level is
                # the true one: PAG and its kin follow it with a perturbed one.
                folded = maps.unflatten(1, (-1, view.prompt.shape[1])).sum(1)
                self.pieces.setdefault(view, folded)
        return output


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
        if prompt in stored:
            fitted = fit_maps(stored[prompt].to(device), grid, (window, canvas))
            parts.append(pad(fitted, (0, tokens - prompt.shape[1])).expand(batch, -1, -1))
        else:
            parts.append(torch.zeros(batch, grid.area, tokens, device=device))
    return torch.cat(parts).to(dtype)
