"""Makes a model meet a card of some size, whatever memory this machine has."""

import math
from itertools import count

import torch


def on_card(model, vae, cells=math.inf):
    """By ComfyUI's estimates, the card takes any VAE tile, and calls up to `cells` squared."""
    model.model.memory_required = lambda shape, **_: 2**60 if _area(shape) > cells**2 else 1
    vae.memory_used_decode = vae.memory_used_encode = lambda *_: 1


def run_out(layer, cells=math.inf, at_call=None):
    """A hook by which `layer` runs out of memory above `cells` squared, or in one of its calls."""
    calls = count()

    def allocate(_, inputs):
        if next(calls) == at_call or _area(inputs[0].shape) > cells**2:
            raise torch.OutOfMemoryError("Injected")

    return layer.register_forward_pre_hook(allocate)


def _area(shape):
    return shape[-2] * shape[-1]
