"""Lets Python prepare a step while the card still works on the one before.

Reading a value from the card, or uploading a large one, makes Python wait until the card is idle.
"""

import copy
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from comfy.k_diffusion.sampling import sample_dpmpp_2m
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ...frecas_core import Size
from .hooks import AHEAD, Cond, Options, Sides, wrap

PROMPTS_KEPT = 4  # on the card; those of many regions could crowd a small one


def run_ahead(options: Options, applies_to: Callable[[Size], bool] = lambda _: True) -> None:
    """The solver's sums then round as on a CPU, so this is not for runs that equal KSampler's."""

    def outer_sample(executor: WrapperExecutor, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        sample = partial(_sample_ahead, executor) if applies_to(Size.of(noise)) else executor
        return sample(noise, *args, **kwargs)

    wrap(options, WrappersMP.OUTER_SAMPLE, AHEAD, outer_sample)


def level_of(sigma: Tensor) -> float:
    """A prediction's noise level. Where the solver has not noted it, the card is asked."""
    return vars(sigma).get(AHEAD) or float(sigma[0])


def _sample_ahead(
    executor: WrapperExecutor, noise: Tensor, latent: Tensor, sampler: Any, *args: Any, **more: Any
) -> Tensor:
    guider = executor.class_obj
    device = guider.model_patcher.load_device
    upload = lru_cache(PROMPTS_KEPT)(lambda prompt: prompt.to(device, copy=True))
    wrap(guider.model_options, WrappersMP.CALC_COND_BATCH, AHEAD, partial(_predict, upload))
    if getattr(sampler, "sampler_function", None) is sample_dpmpp_2m:
        sampler = copy.copy(sampler)
        sampler.sampler_function = _sample_dpmpp_2m
    return executor(noise, latent, sampler, *args, **more)


def _sample_dpmpp_2m(
    model: Callable[..., Tensor], x: Tensor, sigmas: Tensor, **settings: Any
) -> Tensor:
    """The default solver, with its levels in main memory. Not every other one could take that."""
    sigmas = sigmas.cpu()
    levels = iter(sigmas.tolist())

    def at_next_level(x: Tensor, sigma: Tensor, **extra: Any) -> Tensor:
        vars(sigma)[AHEAD] = next(levels)
        return model(x, sigma, **extra)

    return sample_dpmpp_2m(at_next_level, x, sigmas, **settings)


def _predict(
    upload: Callable[[Tensor], Tensor],
    executor: WrapperExecutor,
    model: Any,
    conds: Sides,
    *args: Any,
) -> list[Tensor]:
    """ComfyUI would batch the prompts in main memory, and upload them for every call."""

    def uploaded(cond: Cond) -> Cond:
        inputs = cond["model_conds"]
        if (text := inputs.get("c_crossattn")) is None:
            return cond
        return cond | {"model_conds": inputs | {"c_crossattn": type(text)(upload(text.cond))}}

    return executor(model, [side and list(map(uploaded, side)) for side in conds], *args)
