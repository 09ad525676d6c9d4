"""The rows of the benchmarks for flow models."""

from typing import Any

import methods
from methods import Job

HIFLOW_STEPS = {2: "16", 4: "16, 10"}  # after 30 at native size


class FlowJob(Job):
    def sample(self, node_id: str, **changes: Any) -> Any:
        return super().sample(node_id, **{"sampler_name": "euler", "scheduler": "simple"} | changes)


def hiflow(job: Job) -> Any:
    """Its steps alone, with full attention: its own guidance and VAE trips are left out."""
    for side, steps in ((1, 30), (2, 16), (4, 10)):
        if side <= job.scale:
            latent = job.sample("KSampler", latent_image=job.empty(side), steps=steps)
    return latent


def enlarged(job: Job) -> Any:
    """Drawn at native size, enlarged as pixels, and encoded."""
    small, side = job.sample("KSampler", latent_image=job.empty(1)), job.scale * job.native
    given = {"model": job.model, "vae": job.vae, "latent": small}
    return job.first("FreCaSTransition", width=side, height=side, gamma=0, **given)


def long_cascade(job: Job) -> Any:
    """The default, but with full attention and HiFlow's step counts."""
    recipe = {"late_steps": HIFLOW_STEPS[job.scale], "self_attention": "full"}
    return methods.cascade(job, {"steps": 30}, **recipe)
