"""Every test runs beside a real ComfyUI. If there is none to be had, they all fail."""

import hypothesis
import pytest
import torch

from harness.in_process import import_comfyui

import_comfyui()
torch.backends.cudnn.allow_tf32 = False  # or float32 on a GPU keeps only three digits
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_earlier_models_in_use():
    """ComfyUI's own ControlNets fail if a model in use is collected during a run."""
    from comfy.model_management import cleanup_models, current_loaded_models

    cleanup_models()  # on Python 3.15, ComfyUI keeps the entry of a network collected in a cycle
    for entry in current_loaded_models:
        entry.currently_used = False


@pytest.fixture(scope="session")
def tiny_vae():
    from harness.networks import TINY_VAE, build_vae

    return build_vae(**TINY_VAE)


@pytest.fixture(scope="session")
def real_vae():
    from small_model.network import load_vae

    return load_vae()


@pytest.fixture
def model():
    from harness.networks import tiny_model

    return tiny_model()


@pytest.fixture
def job(model):
    """Inputs for any KSampler-like node, at four times the tiny model's native area."""
    from harness.calls import empty
    from harness.networks import random_prompt

    return {
        "model": model,
        "positive": random_prompt(model, 1),
        "negative": random_prompt(model, 2),
        "latent_image": empty(128, 128),
        "seed": 7,
        "steps": 6,
        "cfg": 3.0,
        "sampler_name": "dpmpp_2m",
        "scheduler": "karras",
    }


@pytest.fixture(scope="session")
def small():
    """A function from a prompt to the same inputs for the small trained model."""
    from small_model.loader import SmallClip, load_model

    model, clip = load_model(), SmallClip()
    settings = {"cfg": 3.0, "steps": 20, "sampler_name": "dpmpp_2m", "scheduler": "karras"}
    return lambda text: {"model": model, "positive": clip(text), "negative": clip(""), **settings}
