"""The small model in each precision, on the GPU if there is one."""

import pytest
import torch

from harness.calls import call, empty
from harness.networks import TINY_VAE, build_vae
from harness.spies import distance
from small_model.loader import load_model


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_follows_single_under_the_papers_guidance(dtype, small, tiny_vae):
    def run(dtype):
        job = small("red disc on gravel") | {"cfg": 7.5, "steps": 8, "model": load_model(dtype)}
        regions = call("MultiDiffusionRegion", conditioning=job["positive"], mask=torch.eye(2))
        given = {"regions": regions, "vae": tiny_vae}
        return [
            call("FreCaSSampler", latent_image=empty(256, 192), vae=tiny_vae, **job)["samples"],
            call("MultiDiffusionRegionSampler", latent_image=empty(192, 128), **job, **given)[
                "samples"
            ],
        ]

    for half, single in zip(run(dtype), run(torch.float32), strict=True):
        assert half.isfinite().all()
        assert distance(half, single) < 0.25


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tiled_decoding_in_half_precision(dtype):
    samples = {"samples": torch.randn(1, 4, 20, 30, generator=torch.Generator().manual_seed(0))}
    half, single = (
        call("MultiDiffusionDecode", samples=samples, vae=build_vae(d, **TINY_VAE), tile_size=128)
        for d in (dtype, torch.float32)
    )
    assert distance(half, single) < 0.03
