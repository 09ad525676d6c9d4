"""The quality of each method above native size, on the small model or the user's checkpoint."""

import math
import operator
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

import methods
import report
import scenes
from frecas.frecas_core import Size, resize
from frecas.nodes.host.families import native_of
from harness.calls import run_node
from harness.spies import distance
from methods import Job, Method
from small_model import measures

type Batches = Sequence[tuple[Job, list[str] | None]]
type Scores = dict[str, list[float]]  # by measure, one for each image

DIGITS = {
    "Extra objects": 2,
    "Lost objects": 2,
    "Glare": 1,
    "Layout drift": 3,
    "Colour drift": 1,
    "Detail": 2,
    "Seam": 1,
    "From converged": 3,
}
PHOTO_PROMPT = "a red fox asleep on a mossy rock in an autumn forest, photograph"


def main(arguments: Namespace) -> None:
    for scale in arguments.scales:
        if arguments.checkpoint:
            rows, batches = methods.METHODS, checkpoint_batches(arguments, scale)
            family = native_of(batches[0][0].model).family
        else:
            rows = methods.METHODS | {"paper": methods.paper_as_for_sdxl}
            batches, family = list(scenes.batches(arguments, scale)), "sdxl"
        paper = methods.paper_settings(batches[0][0], family)
        exact: dict[str, Method] = {"paper": partial(converged, **paper), "fast": converged}
        [rows] = report.chosen(arguments.without, rows)
        compare(f"quality {scale**2}x", rows, batches, exact)


def converged(job: Job, **recipe: Any) -> Any:
    """The same levels and guidance, with so many second-order steps that more change little."""
    return methods.cascade(job, {"steps": 80}, **recipe | {"late_steps": "24"})


def checkpoint_batches(arguments: Namespace, scale: int) -> Batches:
    loaded = methods.from_checkpoint(run_node, arguments.checkpoint, PHOTO_PROMPT)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    return [(Job(*loaded, native_of(loaded[0]).pixels, scale, seed=seed), None) for seed in seeds]


def compare(
    title: str, rows: dict[str, Method], batches: Batches, exact: dict[str, Method]
) -> None:
    natives = [job.decode(methods.direct(replace(job, scale=1))) for job, _ in batches]
    native_detail = Tensor(
        [measures.fine_detail(i) for images in natives for i in images]
    ).nanmean()
    report.heading(title, *DIGITS)
    sheet: dict[str, list[Tensor]] = defaultdict(list)
    table: dict[str, Scores] = {}
    for name, method in rows.items():
        scores = table[name] = defaultdict(list)
        for job, prompts in batches:
            latents, images, firsts = run(method, job)
            references = exact[name](job)["samples"] if name in exact else None
            for i, (image, first) in enumerate(zip(images, firsts, strict=True)):
                found = measure(image, first, prompts[i] if prompts else None)
                found["Detail"] /= float(native_detail)
                if references is not None:
                    found["From converged"] = distance(latents[i], references[i])
                for column in DIGITS:
                    scores[column].append(found.get(column, math.nan))
            sheet[name] = [*sheet[name], *images][: 12 // job.scale]
        print_scores(name, scores)
    if "fast" in table and "paper" in table:
        print_scores("fast less paper", differences(table["fast"], table["paper"]))
    report.contact_sheet(title, sheet)


def print_scores(name: str, scores: Scores) -> None:
    report.row(name, *(report.estimate(scores[column], n) for column, n in DIGITS.items()))


def differences(ours: Scores, theirs: Scores) -> Scores:
    """Image by image, since the spread between scenes would hide them."""
    return {column: list(map(operator.sub, ours[column], theirs[column])) for column in ours}


def run(method: Method, job: Job) -> tuple[Tensor, Tensor, Sequence[Tensor | None]]:
    """Latents, images, and the last prediction at native size enlarged, if there was one."""
    model, at_native = job.model.clone(), []

    def note(args: dict[str, Any]) -> Tensor:
        if args["denoised"].shape[-1] * 8 == job.native:
            at_native[:] = [model.model.process_latent_out(args["denoised"].cpu())]
        return args["denoised"]

    model.set_model_sampler_post_cfg_function(note)
    latent = method(replace(job, model=model))
    images = job.decode(latent, ours=True)
    if not at_native:
        return latent["samples"], images, [None] * len(images)
    firsts = job.decode({"samples": at_native[0]}).movedim(-1, 1)
    return latent["samples"], images, resize(firsts, Size(*images.shape[1:3])).movedim(1, -1)


def measure(image: Tensor, first: Tensor | None, scene: str | None) -> dict[str, float]:
    found = {"Detail": measures.fine_detail(image)}
    if not scene or scene.endswith(measures.SEAMLESS):
        found["Seam"] = max(map(measures.worst_seam, (image, image.transpose(0, 1))))
    if first is not None:
        found["Colour drift"] = measures.colour_drift(image, first)
    if scene:
        found["Extra objects"], found["Lost objects"] = measures.object_errors(image, scene)
        found["Glare"] = measures.glare(image)
    if scene and first is not None:
        found["Layout drift"] = measures.layout_drift(image, first)
    return found
