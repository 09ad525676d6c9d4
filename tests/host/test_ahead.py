"""Between steps, Python does not wait for the card."""

import pytest
import torch
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from frecas.nodes.host.ahead import run_ahead
from harness.calls import call, empty
from harness.spies import assert_near

READS = (Tensor.__bool__, Tensor.__float__, Tensor.item, Tensor.tolist, Tensor.cpu)


def note_reads(model):
    """The list that gets each read of what follows from a solver's levels, on any device."""
    reads = []

    class OnCard(Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function not in READS:
                return super().__torch_function__(function, types, args, kwargs)
            reads.append(function)
            return function(args[0].as_subclass(Tensor))

    def mark(executor, guider, sigmas, *args):
        return executor(guider, sigmas.as_subclass(OnCard), *args).as_subclass(Tensor)

    model.add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, "mark", mark)
    return reads


@pytest.fixture(params=["stock", "tiles", "regions", "one tile", "cascade", "tiled cascade"])
def node(request, job, tiny_vae):
    region = call("MultiDiffusionRegion", conditioning=job["positive"], mask=torch.eye(2))
    regions = {"regions": region, "vae": tiny_vae}
    in_tiles = call("FreCaSRecipe", tile_size=80)
    return {
        "stock": ("KSampler", {}),
        "tiles": ("MultiDiffusionTiledSampler", {}),
        "regions": ("MultiDiffusionRegionSampler", regions),
        "one tile": ("MultiDiffusionRegionSampler", regions | {"latent_image": empty(64, 64)}),
        "cascade": ("FreCaSSampler", {"vae": tiny_vae}),
        "tiled cascade": ("FreCaSSampler", {"vae": tiny_vae, "recipe": in_tiles}),
    }[request.param]


def test_more_steps_read_no_more_from_the_card_unlike_in_ksampler(job, node):
    (name, inputs), reads, counts = node, note_reads(job["model"]), []
    for steps in (8, 14):
        reads.clear()
        call(name, **job | inputs | {"steps": steps})
        counts.append(len(reads))
    assert (counts[1] > counts[0]) == (name == "KSampler")


@pytest.mark.parametrize("sampler_name", ["dpmpp_2m", "euler", "heun"])
def test_the_image_is_that_of_a_plain_run(job, sampler_name):
    job["sampler_name"], ahead = sampler_name, job["model"].clone()
    run_ahead(ahead.model_options)
    plain = call("KSampler", **job)["samples"]
    assert_near(call("KSampler", **job | {"model": ahead})["samples"], plain)
