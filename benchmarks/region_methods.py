"""The rows for regions, as node graphs that run in this process or through the API."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from methods import Job, Method
from small_model.scenes import SIDE

type Placed = list[tuple[Any, Any]]  # each region's CONDITIONING and MASK; `stock` needs SIDE px


def stock(job: Job, placed: Placed, set_cond_area: str) -> Any:
    uncovered = solid(job, 1)
    for _, mask in placed:
        given = {"destination": uncovered, "source": mask, "operation": "subtract"}
        uncovered = job.first("MaskComposite", **given)
    positive = job.first("ConditioningSetMask", conditioning=job.positive, mask=uncovered)
    for prompt, mask in placed:
        given = {"conditioning": prompt, "mask": mask, "set_cond_area": set_cond_area}
        added = job.first("ConditioningSetMask", **given)
        positive = job.first("ConditioningCombine", conditioning_1=positive, conditioning_2=added)
    return replace(job, positive=positive).sample("KSampler")


def ours(job: Job, placed: Placed, **options: Any) -> Any:
    regions = {}
    for prompt, mask in placed:
        chain = job.first("MultiDiffusionRegion", conditioning=prompt, mask=mask, **regions)
        regions = {"regions": chain}
    return job.sample("MultiDiffusionRegionSampler", vae=job.vae, **regions, **options)


ROWS: dict[str, Callable[[Job, Placed], Any]] = {
    "ComfyUI's masked conditioning": partial(stock, set_cond_area="default"),
    "the same, cut to the mask's bounds": partial(stock, set_cond_area="mask bounds"),
    "no bootstrapping": partial(ours, bootstrap=0),
    "the paper's bootstrapping": partial(
        ours, bootstrap=0.2, backdrop="random colours", centre=False
    ),
    "the default": ours,
}


def in_three_boxes(row: str) -> Method:
    """A row, on boxes that stand side by side in a background."""

    def method(job: Job) -> Any:
        given = {"destination": solid(job, 0), "source": solid(job, 1, SIDE // 4), "y": SIDE // 3}
        places = (SIDE * sixteenths // 16 for sixteenths in (1, 6, 11))
        masks = [job.first("MaskComposite", x=x, operation="add", **given) for x in places]
        return ROWS[row](job, [(job.positive, mask) for mask in masks])

    return method


def solid(job: Job, value: float, side: int = SIDE) -> Any:
    return job.first("SolidMask", value=value, width=side, height=side)
