"""Bad input is named before any sampling."""

import comfy.sd
import comfy.supported_models
import pytest
import torch

from frecas.frecas_core import Recipe
from frecas.nodes.host.vae import check_vae
from harness.calls import call, empty
from harness.networks import TINY_VAE, build_vae, random_prompt, tiny_model
from harness.spies import watch
from small_model.network import load_vae


@pytest.fixture
def refused(job, tiny_vae):
    def check(message, **changes):
        inputs = job | {"vae": tiny_vae} | changes
        calls = watch(inputs["model"])
        with pytest.raises(ValueError, match=message):
            call("FreCaSSampler", **inputs)
        assert not calls

    return check


def test_the_real_vaes_are_told_apart_though_their_shapes_are_the_same(refused, real_vae):
    sdxl_vae = load_vae(repository="stabilityai/sdxl-vae")
    refused("vae does not match the model: it is for SDXL", vae=sdxl_vae)
    refused("vae does not match the model: it is for SD1.x", vae=real_vae, model=tiny_model("SDXL"))
    check_vae(sdxl_vae, tiny_model("SDXL"))
    check_vae(real_vae, tiny_model("SD2.1"))


def test_a_vae_of_another_shape(refused):
    vae = build_vae(**TINY_VAE, z_channels=16)
    refused("vae does not match the model: it has 16 channels", vae=vae)


def test_a_checkpoint_without_a_vae(refused):
    refused("vae is empty", vae=comfy.sd.VAE({}))
    refused("vae is empty", vae=None)


@pytest.mark.parametrize("family", ["SVD_img2vid", "Stable_Cascade_C", "SD_X4Upscaler"])
def test_a_family_that_is_not_supported(family, refused, model):
    model.model.model_config = getattr(comfy.supported_models, family)({})
    refused(f"model is {family}, a family that is not supported")


def test_a_latent_of_another_model(refused):
    refused("latent_image has the shape", latent_image={"samples": torch.ones(1, 16, 16, 16)})
    refused("latent_image has the shape", latent_image={"samples": torch.ones(1, 4, 3, 16, 16)})


def test_a_recipe_that_does_not_fit_the_size(refused):
    refused("late_steps has 2 values", recipe=Recipe(late_steps=(3, 3)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", ()), (" 1.16, .57 ", (1.16, 0.57)), ("1.2,0.5", (1.2, 0.5)), ("[1; 2]\r\n", (1, 2))],
)
def test_lists_as_people_type_them(text, expected):
    assert call("FreCaSRecipe", exit_sigmas=text).exit_sigmas == expected


@pytest.mark.parametrize(
    "given",
    [{"exit_sigmas": t} for t in ("0,57", "1,5", "high", "nan", "200")] + [{"late_steps": "2.5"}],
)
def test_a_list_that_cannot_be_read(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        call("FreCaSRecipe", **given)


def test_the_recipe_nodes_defaults_override_nothing():
    assert call("FreCaSRecipe") == Recipe()


def test_the_custom_sampler_needs_noise_and_a_plain_guider(job, tiny_vae):
    given = {name: job[name] for name in ("model", "positive", "negative")}
    inputs = {
        "noise": call("RandomNoise"),
        "guider": call("CFGGuider", **given),
        "sampler": call("KSamplerSelect"),
        "sigmas": call("BasicScheduler", model=job["model"]),
        "latent_image": job["latent_image"],
        "vae": tiny_vae,
    }
    with pytest.raises(ValueError, match="noise is disabled"):
        call("FreCaSSamplerCustom", **inputs | {"noise": call("DisableNoise")})
    with pytest.raises(ValueError, match="guider is a FreCaS Guider"):
        call("FreCaSSamplerCustom", **inputs | {"guider": call("FreCaSGuider", **given)})


def test_maps_of_other_prompts_or_another_batch(job):
    given = {name: job[name] for name in ("model", "positive", "negative")}
    job["model"] = call("FreCaSAttentionReuse", latent=empty(64, 64, 2), **given)
    with pytest.raises(ValueError, match="maps for 2 images"):
        call("KSampler", **job | {"latent_image": empty(128, 128, 3)})
    other = random_prompt(job["model"], 9)
    with pytest.raises(ValueError, match="no map for any"):
        call(
            "KSampler",
            **job | {"latent_image": empty(64, 64, 2), "positive": other, "negative": other},
        )
