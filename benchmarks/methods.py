"""The rows of the benchmarks, as node graphs that run in this process or through the API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import folder_paths
import torch

from frecas.frecas_core import BandGuidance
from frecas.frecas_core.presets import PRESETS
from frecas.nodes.host.families import native_of
from harness.calls import run_node

type Node = Callable[..., Sequence[Any]]

ON_GPU = torch.accelerator.is_available()
DDIM_50 = {"sampler_name": "ddim", "scheduler": "ddim_uniform", "steps": 50}
# By scale: each stage's side over the native one, its steps, and its cfg when the first is 5.
RECTIFIED_HR = {2: [(1, 40, 5), (2, 10, 30)], 4: [(1, 40, 5), (2.5, 7, 36.8), (4, 3, 50)]}


@dataclass(frozen=True)
class Job:
    model: Any
    vae: Any
    positive: Any
    negative: Any
    native: int
    scale: float = 1
    batch: int = 1
    cfg: float = 7.5
    seed: int = 0
    node: Node = run_node

    def first(self, node_id: str, **inputs: Any) -> Any:
        return self.node(node_id, **inputs)[0]

    def empty(self, across: float, down: float | None = None) -> Any:
        """In native sides."""
        width, height = (round(side * self.native) for side in (across, down or across))
        return self.first("EmptyLatentImage", width=width, height=height, batch_size=self.batch)

    @property
    def guidance(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("model", "positive", "negative", "cfg")}

    def sample(self, node_id: str, **changes: Any) -> Any:
        defaults = {"seed": self.seed, "sampler_name": "dpmpp_2m", "scheduler": "karras"}
        latent = changes.pop("latent_image", None) or self.empty(self.scale)
        return self.first(node_id, latent_image=latent, **self.guidance | defaults | changes)

    def decode(self, samples: Any, ours: bool = False) -> Any:
        node_id = "MultiDiffusionDecode" if ours else "VAEDecode"
        return self.first(node_id, samples=samples, vae=self.vae)


type Method = Callable[[Job], Any]


def from_checkpoint(node: Node, path: Path, prompt: str) -> tuple[Any, ...]:
    """MODEL, VAE, positive and negative."""
    folder_paths.add_model_folder_path("checkpoints", str(path.absolute().parent))
    model, clip, vae = node("CheckpointLoaderSimple", ckpt_name=path.name)
    return model, vae, *(node("CLIPTextEncode", clip=clip, text=text)[0] for text in (prompt, ""))


def from_random(node: Node, family: str) -> Sequence[Any]:
    """The same with random weights: of true size on a GPU, and else reduced."""
    return node("RandomModelLoader", family=family, reduced=not ON_GPU)


def random_job(family: str, scale: int) -> Job:
    loaded = from_random(run_node, family)
    return Job(*loaded, native_of(loaded[0]).pixels, scale)


def direct(job: Job) -> Any:
    return job.sample("KSampler")


def hires_fix(job: Job) -> Any:
    small, side = job.sample("KSampler", latent_image=job.empty(1)), job.scale * job.native
    large = job.first("LatentUpscale", samples=small, width=side, height=side)
    return job.sample("KSampler", latent_image=large, steps=14, denoise=0.5, scheduler="simple")


def cascade(job: Job, schedule: dict[str, Any] | None = None, **recipe: Any) -> Any:
    chosen = job.first("FreCaSRecipe", **recipe)
    return job.sample("FreCaSSampler", vae=job.vae, recipe=chosen, **schedule or {})


def paper(job: Job, first_steps: int = 50) -> Any:
    return cascade(job, DDIM_50 | {"steps": first_steps}, preset="paper")


def paper_as_for_sdxl(job: Job, **changes: Any) -> Any:
    """For the small model, which counts as SD1.5."""
    return cascade(job, DDIM_50, preset="paper", **paper_settings(job, "sdxl") | changes)


def paper_settings(job: Job, family: str) -> dict[str, Any]:
    """A column of the `paper` preset, as inputs of FreCaS Recipe."""
    column = PRESETS["paper"].settings[family][job.scale > 2]
    return {
        "exit_sigmas": ", ".join(map(str, column.exit_sigmas)),
        "late_steps": ", ".join(map(str, column.late_steps)),
        "gamma": column.gamma,
        "cfg_high": BandGuidance(job.scale, column.cfg_high).high_weight(job.cfg),
        "map_weight": column.map_weight,
        "self_attention": "full",
        "guidance_peaks": "free",
    }


def rectified_hr(job: Job) -> Any:
    """Enlarges through pixels at an unchanged noise level, and raises ordinary CFG."""
    rest = job.first("BasicScheduler", model=job.model, scheduler="ddim_uniform", steps=50)
    latent = job.empty(1)
    for index, (scale, steps, cfg) in enumerate(RECTIFIED_HR[job.scale]):
        if index:
            side = round(scale * job.native)
            given = {"model": job.model, "vae": job.vae, "latent": latent}
            latent = job.first("FreCaSTransition", width=side, height=side, **given)
        sigmas, rest = job.node("SplitSigmas", sigmas=rest, step=steps)
        _, latent = job.node(
            "SamplerCustomAdvanced",
            noise=job.first("RandomNoise", noise_seed=job.seed + index),
            guider=job.first(
                "CFGGuider", **job.guidance | {"cfg": 1 + (job.cfg - 1) * (cfg - 1) / 4}
            ),
            sampler=job.first("KSamplerSelect", sampler_name="euler"),
            sigmas=sigmas,
            latent_image=latent,
        )
    return latent


def panorama(job: Job, **changes: Any) -> Any:
    return job.sample("MultiDiffusionTiledSampler", latent_image=job.empty(job.scale, 1), **changes)


METHODS: dict[str, Method] = {
    "direct": direct,
    "hires fix": hires_fix,
    "RectifiedHR": rectified_hr,
    "paper": paper,
    "fast": cascade,
}
