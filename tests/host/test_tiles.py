"""The tiled sampler against KSampler and against the paper."""

import comfy.model_management
import comfy.samplers
import pytest
import torch
from comfy_extras.nodes_easycache import EasyCacheNode
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.calls import call, empty
from harness.networks import tiny_model
from harness.spies import assert_near, distance, replace_network, run_apart, sizes_in, watch


def tiled(job, **changes):
    return call("MultiDiffusionTiledSampler", **job | changes)["samples"]


def pointwise(model):
    return replace_network(model, lambda x, sigma, c: (x / (1 + sigma.view(-1, 1, 1, 1))).sin())


def test_the_papers_mode_is_the_papers_loop(job):
    """Each window takes its own DDIM step on the variance-preserving latent; then they average."""
    job |= {"latent_image": empty(104, 80), "sampler_name": "ddim", "scheduler": "ddim_uniform"}
    result = tiled(job, mode="paper")
    comfy.model_management.unload_all_models()
    model = job["model"].model
    sigmas = comfy.samplers.calculate_sigmas(model.model_sampling, "ddim_uniform", job["steps"])
    alphas = 1 / (1 + sigmas**2)
    z = torch.randn(1, 4, 10, 13, generator=torch.manual_seed(7)) * (1 - alphas[0]).sqrt()
    for sigma, alpha, next_alpha in zip(sigmas, alphas, alphas[1:], strict=False):
        total, count = torch.zeros_like(z), torch.zeros_like(z)
        timestep = model.model_sampling.timestep(sigma[None]).float()
        for y in range(3):
            for x in range(6):
                view = z[..., y : y + 8, x : x + 8]
                cond, uncond = (
                    model.diffusion_model(view, timestep, job[name][0][0], transformer_options={})
                    for name in ("positive", "negative")
                )
                eps = uncond + job["cfg"] * (cond - uncond)
                clean = (view - (1 - alpha).sqrt() * eps) / alpha.sqrt()
                stepped = next_alpha.sqrt() * clean + (1 - next_alpha).sqrt() * eps
                total[..., y : y + 8, x : x + 8] += stepped
                count[..., y : y + 8, x : x + 8] += 1
        z = total / count
    assert_near(result, z / 0.18215)


@pytest.mark.parametrize("size", [(64, 64), (40, 56)])
def test_a_canvas_that_fits_one_tile_is_ksampler(size, job):
    job["latent_image"] = empty(*size, batch=2)
    assert torch.equal(tiled(job), call("KSampler", **job)["samples"])


@pytest.mark.parametrize("sampler_name", comfy.samplers.KSampler.SAMPLERS)
def test_with_a_pointwise_network_every_sampler_gives_the_untiled_result(sampler_name, job):
    job |= {"model": pointwise(job["model"]), "sampler_name": sampler_name, "cfg": 1.5}
    job["latent_image"] = empty(168, 104, batch=2)
    assert_near(tiled(job), call("KSampler", **job)["samples"], 2e-3)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.tuples(*[st.integers(2, 24)] * 2),
    st.tuples(*[st.integers(4, 14)] * 2),
    st.integers(0, 3),
    st.sampled_from(["none", "x", "y", "both"]),
    st.integers(0, 99),
)
def test_so_does_any_layout_in_masked_img2img(job, canvas, tile, overlap, wrap, seed):
    generator = torch.Generator().manual_seed(seed)
    latent = {
        "samples": torch.randn(2, 4, *canvas, generator=generator),
        "noise_mask": torch.rand(1, 30, 30, generator=generator),
    }
    job = job | {"model": pointwise(job["model"]), "latent_image": latent, "denoise": 0.7}
    job |= {"seed": seed, "steps": 3}
    result = tiled(
        job, tile_height=tile[0] * 8, tile_width=tile[1] * 8, overlap=overlap * 8, wrap=wrap
    )
    assert_near(result, call("KSampler", **job)["samples"])


@pytest.mark.parametrize("family", ["SD1.5", "SD2.1", "SDXL"])
def test_a_panorama_costs_at_most_12_windows_a_step(family, job):
    model = tiny_model(family)
    model.model_options["frecas_native_size"] = 512
    counted = replace_network(model, lambda x, *_: cells.append(x[:, 0].numel()) or x / 2)
    cells = []
    tiled(job, model=counted, latent_image=empty(4608, 512))
    assert 9 <= sum(cells) / (2 * 64 * 64 * job["steps"]) <= 12


def test_tiles_batch_as_memory_allows_with_the_same_result(job, monkeypatch):
    calls = watch(job["model"])
    together = tiled(job, latent_image=empty(256, 64, batch=2))
    assert len(calls) == job["steps"]
    calls.clear()
    need = job["model"].model.memory_required([4, 4, 8, 8])

    def free_memory(_=None, torch_free_too=False):
        return (3.2 * need, 0) if torch_free_too else 3.2 * need

    monkeypatch.setattr(comfy.model_management, "get_free_memory", free_memory)
    assert_near(tiled(job, latent_image=empty(256, 64, batch=2)), together)
    assert max(len(c.x) for c in calls) == 8


def test_comfyui_is_told_a_tiles_memory_need(job, monkeypatch):
    asked, load = [], comfy.model_management.load_models_gpu

    def note(models, memory_required, **kwargs):
        asked.append(memory_required)
        load(models, memory_required, **kwargs)

    monkeypatch.setattr(comfy.model_management, "load_models_gpu", note)
    tiled(job, latent_image=empty(256, 128), steps=1)
    call("KSampler", **job | {"latent_image": empty(64, 64), "steps": 1})
    assert asked[0] == asked[1]


def test_the_model_patch_is_the_sampler_and_a_second_one_replaces_the_first(job):
    expected = tiled(job, tile_width=96)
    model = call("MultiDiffusionTiles", model=job["model"], tile_width=48)
    model = call("MultiDiffusionTiles", model=model, tile_width=96)
    calls = watch(model)
    assert torch.equal(call("KSampler", **job | {"model": model})["samples"], expected)
    assert sizes_in(calls) == [(8, 12)]
    assert "wrappers" not in job["model"].model_options["transformer_options"]


def test_a_step_cache_skips_steps_without_mixing_up_tiles(job, monkeypatch):
    model, calls = job["model"], []
    run_apart(model, monkeypatch)
    model.model.diffusion_model.out.register_forward_hook(lambda *_: calls.append(1))
    caching = EasyCacheNode.execute(model, 0.2, 0.15, 0.95, False).args[0]
    job |= {"steps": 20, "sampler_name": "euler", "latent_image": empty(80, 64)}
    exact, full_cost = tiled(job, mode="paper"), len(calls)
    cached = tiled(job, mode="paper", model=caching)
    assert len(calls) < 2 * full_cost
    stock = [call("KSampler", **job | {"model": m})["samples"] for m in (caching, model)]
    assert distance(cached, exact) < 2 * distance(*stock)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"overlap": 64}, "overlap"),
        ({"overlap": 48, "tile_height": 48}, "overlap"),
        ({"tile_width": 8}, "tile_width"),
        ({"wrap": "z"}, "wrap"),
    ],
)
def test_a_bad_tile_is_named(given, named, job):
    with pytest.raises(ValueError, match=named):
        tiled(job, **given)
