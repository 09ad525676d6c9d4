"""Regions as ordinary masked conds, with the paper's bootstrapping at high noise levels."""

import random
import uuid
from typing import Any, NamedTuple

import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.utils import repeat_to_batch_size
from torch import Tensor

from ...frecas_core import Window, background_weight, bounds, core_of, fit_mask, fuse
from .ahead import level_of, run_ahead
from .conds import is_active, share_out, with_axes
from .hooks import REGIONS, Cond, Options, Run, Sides, patched, wrap
from .region_conds import Region, add_region_conds, ready_for_hooks
from .sampling import check_still
from .tiles import FOCUS, allow_focus


class Bootstrap(NamedTuple):
    share: float  # of the model's timesteps, from the noisiest
    centred: bool
    colours: Tensor  # (colours, channels, 1, 1): flat images, in the VAE's latent space


class Layer(NamedTuple):
    """A part of the canvas whose conds all get the same input."""

    sides: Sides
    weight: Tensor | float
    inside: Tensor | None = None  # outside this, the input is a flat colour
    focus: Window | None = None


def with_regions(
    model: ModelPatcher, regions: tuple[Region, ...], bootstrap: Bootstrap
) -> ModelPatcher:
    """The regions join any that the model has already."""
    regions = (*(model.get_attachment(REGIONS) or ()), *regions)
    if not regions:
        return model

    def prepare(run: Run) -> None:
        check_still("The sampler's latent", run.shape)
        add_region_conds(run.guider, regions)
        allow_focus(run)
        predict = RegionRun(run, regions, bootstrap).predict
        wrap(run.guider.model_options, WrappersMP.CALC_COND_BATCH, REGIONS, predict)

    model = patched(ready_for_hooks(model, regions), REGIONS, prepare)
    run_ahead(model.model_options)
    model.set_attachments(REGIONS, regions)
    return model


class RegionRun:
    def __init__(self, run: Run, regions: tuple[Region, ...], bootstrap: Bootstrap) -> None:
        model = run.guider.model_patcher
        self.run, self.centred = run, bootstrap.centred
        self.ndim = len(run.shape)
        self.sampling = model.get_model_object("model_sampling")
        self.bootstrap_above = self.sampling.percent_to_sigma(bootstrap.share)
        colours = with_axes(bootstrap.colours, self.ndim)
        self.colours = model.model.process_latent_in(colours).to(run.device)
        self.weights = [
            repeat_to_batch_size(fit_mask(mask, run.canvas), run.batch).to(run.device) * weight
            for _, _, mask, weight in regions
        ]
        generator = torch.Generator().manual_seed((run.seed - 1) % 2**64)
        self.noise = torch.randn(run.shape, generator=generator).to(run.device)
        self.known_layers: dict[tuple[Any, ...], list[Layer]] = {}

    def predict(
        self,
        executor: WrapperExecutor,
        model: Any,
        conds: Sides,
        x: Tensor,
        sigma: Tensor,
        options: Options,
    ) -> list[Tensor]:
        level, canvas = level_of(sigma), self.run.canvas
        layers = self.layers(conds, level)
        if layers[0].inside is None and len(layers) == 1:
            return executor(model, layers[0].sides, x, sigma, options)
        colours = random.Random(f"{self.run.seed} {self.run.step_at(level)}")

        def prediction(layer: Layer) -> Tensor:
            seen = x
            if layer.inside is not None:
                colour = self.colours[colours.randrange(len(self.colours))].expand_as(x)
                seen = x.where(
                    layer.inside, self.sampling.noise_scaling(sigma[0], self.noise, colour)
                )
            return torch.stack(
                executor(model, layer.sides, seen, sigma, {**options, FOCUS: layer.focus})
            )

        whole = Window(0, 0, *canvas)
        return list(fuse(canvas, ((whole, prediction(one), one.weight) for one in layers)))

    def layers(self, conds: Sides, level: float) -> list[Layer]:
        """Worked out once for each set of active conds. The background fills in for the others."""
        conds = [side and [cond for cond in side if is_active(cond, level)] for side in conds]
        positive = [cond for cond in self.run.guider.conds["positive"] if is_active(cond, level)]
        bootstraps = level > self.bootstrap_above
        key = (bootstraps, *(tuple(c["uuid"] for c in side or ()) for side in (positive, *conds)))
        if key not in self.known_layers:
            # A region counts only while, and where, its own prompt does.
            weights = {
                index: torch.stack([cond["mask"] for cond in placed]).sum(0).view_as(weight)
                for index, weight in enumerate(self.weights)
                if (placed := share_out(_of_region(positive, index), weight, self.ndim))
            }
            self.known_layers[key] = (self.apart if bootstraps else self.together)(conds, weights)
        return self.known_layers[key]

    def together(self, conds: Sides, weights: dict[int, Tensor]) -> list[Layer]:
        """One call, in which the regions without a negative of their own share one pass for it."""

        def placed(side: list[Cond]) -> list[Cond]:
            own = {index: weights[index] for index in weights if _of_region(side, index)}
            rest = background_weight(self.weights[0], list(weights.values()))
            rest = sum((weights[index] for index in weights if index not in own), rest)
            parts = [(None, rest), *own.items()]
            return [
                cond
                for index, weight in parts
                for cond in share_out(_of_region(side, index), weight, self.ndim)
            ]

        return [Layer([side and placed(side) for side in conds], 1.0)]

    def apart(self, conds: Sides, weights: dict[int, Tensor]) -> list[Layer]:
        """A call for each region, since each sees its own input."""
        cores = {index: core_of(weight) for index, weight in weights.items()}
        hard = {index: weights[index] * cores[index] for index in weights}
        parts = [(None, background_weight(self.weights[0], list(hard.values()))), *hard.items()]

        def placed(side: list[Cond], index: int | None, weight: Tensor) -> list[Cond]:
            chosen = share_out(_of_region(side, index) or _of_region(side, None), weight, self.ndim)
            return [{**cond, "uuid": uuid.uuid5(cond["uuid"], str(index))} for cond in chosen]

        return [
            Layer(
                [side and placed(side, index, weight) for side in conds],
                with_axes(weight, self.ndim),
                None if index is None else with_axes(cores[index], self.ndim),
                bounds(cores[index].any(0)) if self.centred and index is not None else None,
            )
            for index, weight in parts
            if weight.any()
        ]


def _of_region(side: list[Cond], index: int | None) -> list[Cond]:
    """The conds of one region, or with None those of the background."""
    return [cond for cond in side if cond.get(REGIONS) == index]
