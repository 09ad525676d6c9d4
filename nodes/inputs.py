"""Inputs and socket types that several nodes share."""

import comfy.samplers
from comfy_api.latest import io

from ..frecas_core.limits import MAX_SIDE
from .host.defaults import CFG, SCHEDULER

RecipeSocket = io.Custom("FRECAS_RECIPE")


def optional(*widgets: io.Input) -> list[io.Input]:
    """API prompts may leave these out. In the editor they look like any other widget."""
    for widget in widgets:
        widget.optional = True
    return list(widgets)


def model(tooltip: str = "An image model, with any LoRA or patch.") -> io.Input:
    return io.Model.Input("model", tooltip=tooltip)


def vae(tooltip: str = "The model's own VAE. Images grow as pixels between stages.") -> io.Input:
    return io.Vae.Input("vae", tooltip=tooltip)


def recipe() -> io.Input:
    return RecipeSocket.Input(
        "recipe", optional=True, tooltip="From FreCaS Recipe. Without one, the fast preset runs."
    )


def prompts(positive: str = "What the image should show.") -> list[io.Input]:
    return [
        io.Conditioning.Input("positive", tooltip=positive),
        io.Conditioning.Input("negative", tooltip="What the image should not show."),
    ]


def seed(tooltip: str = "The same seed gives the same image.") -> io.Input:
    return io.Int.Input(
        "seed", default=0, min=0, max=2**64 - 1, control_after_generate=True, tooltip=tooltip
    )


def pixels(name: str, tooltip: str, default: int = 0, least: int = 0) -> io.Input:
    return io.Int.Input(name, default=default, min=least, max=MAX_SIDE, step=8, tooltip=tooltip)


def number(name: str, default: float, low: float, high: float, tooltip: str) -> io.Input:
    step = 0.1 if high > 20 else 0.01
    return io.Float.Input(
        name, default=default, min=low, max=high, step=step, round=0.0001, tooltip=tooltip
    )


def ksampler(
    steps: str = "How many denoising steps to take.", positive: str = "What the image should show."
) -> list[io.Input]:
    """KSampler's inputs in KSampler's order."""
    return [
        model(),
        seed(),
        io.Int.Input("steps", default=20, min=1, max=10000, tooltip=steps),
        number(
            "cfg",
            CFG,
            0,
            100,
            "The model's usual guidance: 1 for turbo models. On Flux, 7.5 runs as 1.",
        ),
        io.Combo.Input(
            "sampler_name",
            comfy.samplers.KSampler.SAMPLERS,
            default="dpmpp_2m",
            tooltip="The solver. dpmpp_2m gets the most from few steps.",
        ),
        io.Combo.Input(
            "scheduler",
            comfy.samplers.KSampler.SCHEDULERS,
            default=SCHEDULER,
            tooltip="How the steps are spread over the noise levels. On a flow model, "
            "karras runs as simple.",
        ),
        *prompts(positive),
        io.Latent.Input("latent_image", tooltip="Empty, or an image. Its size is the result's."),
        number("denoise", 1, 0, 1, "Below 1, keeps more of the latent image."),
    ]
