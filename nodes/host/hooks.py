"""How the pack attaches to a sampling run: through ComfyUI's wrappers, on copies."""

import copy
from collections.abc import Callable
from typing import Any

from comfy.model_patcher import ModelPatcher, create_model_options_clone
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.samplers import CFGGuider

Options = dict[str, Any]
Cond = dict[str, Any]
Wrapper = Callable[..., Any]

# Outermost first: regions are fitted to the stage and cut into tiles, and attention acts in those.
REGIONS, STAGE, TILES, MAPS, WINDOWS = LAYERS = tuple(
    f"frecas.{name}" for name in ("regions", "stage", "tiles", "maps", "windows")
)


def wrap(options: Options, kind: str, layer: str, wrapper: Wrapper) -> None:
    """Set a layer's wrapper in `options`. Layers nest in one order, whatever the nodes' order."""
    wrappers = options.setdefault("transformer_options", {}).setdefault("wrappers", {})
    of_kind = wrappers.setdefault(kind, {})
    of_kind[layer] = [wrapper]
    for known in LAYERS:
        if known in of_kind:
            of_kind[known] = of_kind.pop(known)


def on_each_run(model: ModelPatcher, layer: str, run: Wrapper) -> ModelPatcher:
    """A clone whose every sampling run goes through `run`, in place of the layer's earlier one.

    There, the guider's options and conds are that run's own, so what is put in them dies with it.
    """
    model = model.clone()
    wrap(model.model_options, WrappersMP.OUTER_SAMPLE, layer, run)
    return model


def guider_of(executor: WrapperExecutor) -> CFGGuider:
    return executor.class_obj


def edit_conds(executor: WrapperExecutor, edit: Callable[[Cond], Cond]) -> None:
    """Within an OUTER_SAMPLE wrapper, change this run's conds before ComfyUI prepares them."""
    guider = guider_of(executor)
    guider.conds = {name: list(map(edit, conds)) for name, conds in guider.conds.items()}


def copy_guider(guider: CFGGuider) -> CFGGuider:
    """A guider whose options can change. The original's belong to the cached MODEL."""
    guider = copy.copy(guider)
    guider.model_options = create_model_options_clone(guider.model_options)
    return guider


def with_transformer_options(options: Options, **added: Any) -> Options:
    return {**options, "transformer_options": {**options["transformer_options"], **added}}
