"""How the pack attaches to a sampling run: through ComfyUI's wrappers, on copies."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from comfy.model_patcher import ModelPatcher, create_model_options_clone
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.sampler_helpers import cleanup_models
from comfy.samplers import CFGGuider
from torch import Tensor

from ...frecas_core import Size

type Options = dict[str, Any]
type Cond = dict[str, Any]
type Sides = list[list[Cond] | None]  # one prediction's conds: positive, negative, perhaps more
type Wrapper = Callable[..., Any]

# Outermost first: regions are fitted to the stage and cut into tiles, and attention acts in those.
# Maps go by a prompt's identity, so its upload comes after them.
REGIONS, STAGE, TILES, MAPS, WINDOWS, AHEAD = LAYERS = tuple(
    f"frecas.{name}" for name in ("regions", "stage", "tiles", "maps", "windows", "ahead")
)


def wrap(options: Options, kind: str, layer: str, wrapper: Wrapper) -> None:
    """Set a layer's wrapper in `options`. Layers nest in one order, whatever the nodes' order."""
    wrappers = options.setdefault("transformer_options", {}).setdefault("wrappers", {})
    of_kind = wrappers.setdefault(kind, {})
    of_kind[layer] = [wrapper]
    for known in LAYERS:
        if known in of_kind:
            of_kind[known] = of_kind.pop(known)


class Run(NamedTuple):
    """A sampling run that is about to start. Its guider's options and conds die with it."""

    guider: CFGGuider
    shape: torch.Size
    sigmas: list[float]
    seed: int

    @property
    def canvas(self) -> Size:
        return Size(*self.shape[-2:])

    @property
    def batch(self) -> int:
        return self.shape[0]

    @property
    def device(self) -> torch.device:
        return self.guider.model_patcher.load_device

    @property
    def conds(self) -> list[Cond]:
        return [cond for side in self.guider.conds.values() for cond in side]

    def edit_conds(self, edit: Callable[[Cond], Cond]) -> None:
        self.guider.conds = {
            name: list(map(edit, side)) for name, side in self.guider.conds.items()
        }

    def step_at(self, level: float) -> int:
        """The step that a level lies in, however often the solver calls the model there."""
        return sum(scheduled > level * (1 - 1e-4) for scheduled in self.sigmas[1:])


def before_each_run(options: Options, layer: str, prepare: Callable[[Run], None]) -> None:
    """Call `prepare` before ComfyUI loads the model and prepares the conds."""

    def outer_sample(executor: WrapperExecutor, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _, _, sigmas, *_, seed = args
        prepare(Run(executor.class_obj, noise.shape, sigmas.tolist(), seed or 0))
        try:
            return executor(noise, *args, **kwargs)
        except BaseException:
            # After a cancel or an error, ComfyUI leaves ControlNets holding this run's hints.
            cleanup_models(executor.class_obj.conds, [])
            raise

    wrap(options, WrappersMP.OUTER_SAMPLE, layer, outer_sample)


def patched(model: ModelPatcher, layer: str, prepare: Callable[[Run], None]) -> ModelPatcher:
    """A clone that prepares each of its runs, in place of what the layer did before."""
    model = model.clone()
    before_each_run(model.model_options, layer, prepare)
    return model


def copy_guider(guider: CFGGuider) -> CFGGuider:
    """A guider whose options can change. The original's belong to the cached MODEL."""
    guider = copy.copy(guider)
    guider.model_options = create_model_options_clone(guider.model_options)
    return guider


def with_transformer_options(options: Options, **added: Any) -> Options:
    return {**options, "transformer_options": {**options["transformer_options"], **added}}
