"""Watches a real model at work, through ComfyUI's own hooks."""

from contextlib import contextmanager
from typing import NamedTuple

import comfy.utils
import torch
from comfy.patcher_extension import WrappersMP
from torch.utils._pytree import tree_map_only


class NetworkCall(NamedTuple):
    x: torch.Tensor
    sigma: float
    context: torch.Tensor
    control: dict | None
    concat: torch.Tensor | None
    adm: torch.Tensor | None
    guidance: float
    references: tuple[tuple[int, int], ...]

    @property
    def size(self):
        return tuple(self.x.shape[-2:])


def watch(model):
    """The list that `model`'s network calls will be added to."""
    calls = []

    def note(executor, x, t, concat, context, control, options, **kwargs):
        guidance = float(kwargs.get("guidance", [0])[0])
        references = tuple(tuple(one.shape[-2:]) for one in kwargs.get("ref_latents", ()))
        given = (context, control, concat, kwargs.get("y"), guidance, references)
        calls.append(NetworkCall(*tree_map_only(torch.Tensor, _kept, (x, float(t[0]), *given))))
        return executor(x, t, concat, context, control, options, **kwargs)

    model.add_wrapper_with_key(WrappersMP.APPLY_MODEL, "watch", note)
    return calls


def _kept(tensor):
    return tensor.to("cpu", copy=True)


def sizes_in(calls):
    return list(dict.fromkeys(call.size for call in calls))


def replace_network(model, function):
    """A clone whose clean prediction is function(x, sigma, conditioning)."""

    def predict(_, given):
        text = given["c"]["c_crossattn"].to(given["input"].device)
        return function(given["input"], given["timestep"], given["c"] | {"c_crossattn": text})

    model = model.clone()
    model.set_model_unet_function_wrapper(predict)
    return model


def run_apart(model, monkeypatch):
    """As on a small card, where cond and uncond do not fit in one call."""
    monkeypatch.setattr(model.model, "memory_required", lambda *_, **__: 2**60)


@contextmanager
def progress_hook(hook):
    comfy.utils.set_progress_bar_global_hook(hook)
    try:
        yield
    finally:
        comfy.utils.set_progress_bar_global_hook(None)


def assert_near(actual, expected, tolerance=1e-4):
    """For latents of random networks, whose scale is arbitrary."""
    assert actual.shape == expected.shape
    assert distance(actual, expected) < tolerance


def distance(actual, expected):
    return float((actual.cpu() - expected.cpu()).norm() / expected.norm().cpu())
