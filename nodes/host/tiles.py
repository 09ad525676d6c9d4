"""Runs a model on tiles, below CFG and above ControlNet, and fuses their predictions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from typing import Any

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ...frecas_core import Plan, Size, Stage, Tiling, Window, fuse
from ...frecas_core.anchor import anchored
from ...frecas_core.canvas import Piece
from ...frecas_core.limits import check_area
from .ahead import level_of, run_ahead
from .announce import announce
from .control import stack_crops
from .families import native_of
from .hooks import REGIONS, TILES, Options, Run, Sides, patched, with_transformer_options, wrap
from .sampling import check_still
from .tile_conds import CondCropper, check_can_tile, sized_for_tile, stranded_in

MAX_BATCH = 16  # tiles in one call; a GPU is full well before this
HEADROOM = 1.5  # the margin that ComfyUI asks for before it batches cond with uncond
FOCUS = "frecas.focus"  # in a prediction's options: the only window whose result is wanted


def with_tiles(model: ModelPatcher, tiling: Tiling) -> ModelPatcher:
    native = native_of(model)

    def prepare(run: Run) -> None:
        check_still("The sampler's latent", run.shape)
        check_area("The sampler's latent", run.canvas.times(native.cell))
        if splits := tiling.splits(run.canvas):
            tile_run(run, tiling, native.cell)
        stage = Stage(run.canvas, tuple(run.sigmas), tiling=tiling if splits else None)
        announce(Plan((stage,), native.cell), native, stage.steps)

    model = patched(model, TILES, prepare)
    if not model.get_attachment(REGIONS):  # which run ahead on any canvas
        run_ahead(model.model_options, tiling.splits)
    model.set_attachments(TILES, tiling)  # for a cascade, which plans its own runs
    return model


def tile_run(run: Run, tiling: Tiling, cell: int, together: int = MAX_BATCH) -> None:
    """`together` is the most tiles in one call."""
    check_can_tile(run.guider.conds, run.guider.model_options)
    tiling.check_on(run.canvas)
    pixels = tiling.tile_on(run.canvas).times(cell)
    run.edit_conds(lambda cond: sized_for_tile(cond, pixels))
    tiles = TiledRun(run, tiling, together)
    wrap(run.guider.model_options, WrappersMP.PREPARE_SAMPLING, TILES, tiles.reserve_memory)
    wrap(run.guider.model_options, WrappersMP.CALC_COND_BATCH, TILES, tiles.predict)


def anchor_run(run: Run, clean: Tensor) -> None:
    options, steps = run.guider.model_options, len(run.sigmas) - 1
    clean = run.guider.model_patcher.model.process_latent_in(clean).to(run.device)

    def after_cfg(args: dict[str, Any]) -> Tensor:
        return anchored(args["denoised"], clean, run.step_at(level_of(args["sigma"])) / steps)

    others = options.get("sampler_post_cfg_function", [])
    options["sampler_post_cfg_function"] = [*others, after_cfg]


def allow_focus(run: Run) -> None:
    """Let a run without tiles honour FOCUS, as one tile. Real tiles take this one's place."""
    if not stranded_in(run.guider.conds, run.guider.model_options):
        predict = TiledRun(run, Tiling(run.canvas, Size(0, 0))).predict
        wrap(run.guider.model_options, WrappersMP.CALC_COND_BATCH, TILES, predict)


class TiledRun:
    def __init__(self, run: Run, tiling: Tiling, together: int = 1) -> None:
        self.run, self.tiling, self.together = run, tiling, together
        self.canvas, self.batch = run.canvas, run.batch
        self.tile_shape = [*run.shape[:-2], *tiling.tile_on(run.canvas)]
        self.weight = tiling.weight(run.canvas, device=run.device)
        self.conds = CondCropper(run)
        # A step cache replays each tile's earlier change, so there the tiles must stay put.
        cached = "easycache" in run.guider.model_options["transformer_options"]
        self.seed = None if cached else run.seed

    def reserve_memory(
        self, executor: WrapperExecutor, model: ModelPatcher, _: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return executor(model, self.tile_shape, *args, **kwargs)

    def predict(
        self,
        executor: WrapperExecutor,
        model: Any,
        conds: Sides,
        x: Tensor,
        sigma: Tensor,
        options: Options,
    ) -> list[Tensor]:
        def pieces() -> Iterator[Piece]:
            for windows in batches:
                outputs = executor(
                    model,
                    self.conds.crop(conds, windows),
                    stack_crops(x, windows, self.batch),
                    sigma.expand(self.batch).repeat(len(windows)),
                    with_transformer_options(options, **{TILES: (self.canvas, windows)}),
                )
                tiles = torch.stack(outputs).split(self.batch, 1)
                yield from ((w, tile, self.weight) for w, tile in zip(windows, tiles, strict=True))

        focus, tile = options.get(FOCUS), self.tiling.tile_on(self.canvas)
        if focus and focus.height <= tile.height and focus.width <= tile.width:
            batches = [[focus.grown_to(tile)]]
        elif self.tiling.splits(self.canvas):
            batches = self.batches(conds, sigma)
        else:
            return executor(model, conds, x, sigma, options)
        if not batches:
            return [torch.zeros_like(x) for _ in conds]
        return list(fuse(self.canvas, pieces()).to(x.dtype))

    def batches(self, conds: Sides, sigma: Tensor) -> list[list[Window]]:
        """Tiles go together if the same conds reach them. One that none reaches is left out."""
        alike, step = defaultdict(list), self.run.step_at(level_of(sigma))
        for window in self.tiling.windows(self.canvas, self.seed, step):
            reached = tuple(self.conds.reach(cond, window) for side in conds for cond in side or ())
            if any(reached):
                alike[reached].append(window)
        return [list(some) for windows in alike.values() for some in batched(windows, self.limit)]

    @cached_property
    def limit(self) -> int:
        """The tiles in one call. First asked for once the model is loaded."""
        model, device = self.run.guider.model_patcher.model, self.run.device
        for_one = model.memory_required([2 * self.batch, *self.tile_shape[1:]]) * HEADROOM
        fit = int(comfy.model_management.get_free_memory(device) / for_one)
        return max(1, min(fit, self.together))
