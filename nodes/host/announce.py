"""Tells the console and the editor what a run is about to do."""

import logging
from typing import Any

from comfy_execution.utils import get_executing_context

from ...frecas_core import Native, Plan, Size, Stage, Tiling
from ...frecas_core.price import relative_cost

MESSAGE = "frecas.plan"


def announce(plan: Plan, native: Native, direct_steps: int) -> None:
    """`direct_steps` is what plain sampling at the final size would take, for comparison."""
    logging.info("FreCaS: %s", plan)
    context = get_executing_context()
    if context is None or not plan.steps:  # no queue is running this, or there is nothing to show
        return
    from server import PromptServer  # it cannot be imported outside a server

    server = PromptServer.instance
    message = {
        "prompt_id": context.prompt_id,
        "workflow_id": _workflow_id(server),
        "node": context.node_id,
        "text": str(plan),
        "stages": [_describe(stage, plan.cell) for stage in plan.stages],
        "direct_steps": direct_steps,
        "relative_cost": relative_cost(plan, native, direct_steps),
    }
    server.send_sync(MESSAGE, message, server.client_id)


def _describe(stage: Stage, cell: int) -> dict[str, Any]:
    return {
        **stage.size.times(cell)._asdict(),
        "steps": stage.steps,
        "sigmas": stage.sigmas[:-1] if stage.hands_over else stage.sigmas,
        "tiles": stage.tiling and _describe_tiles(stage.tiling, stage.size, cell),
    }


def _describe_tiles(tiling: Tiling, canvas: Size, cell: int) -> dict[str, Any]:
    """A shifting grid is shown at one of its places."""
    down, across = canvas
    boxes = [
        {"x": x / across, "y": y / down, "width": width / across, "height": height / down}
        for y, x, height, width in tiling.windows(canvas, seed=0)
    ]
    return {**tiling.tile_on(canvas).times(cell)._asdict(), "boxes": boxes}


def _workflow_id(server: Any) -> str | None:
    """Node ids repeat from one open workflow to the next, so the editor needs this as well."""
    running, _ = server.prompt_queue.get_current_queue_volatile()
    match running:
        case [(_, _, _, {"extra_pnginfo": {"workflow": {"id": str(workflow_id)}}}, *_)]:
            return workflow_id
    return None
