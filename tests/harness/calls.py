"""Calls the pack's nodes and ComfyUI's own in this process, by id, with their widgets' defaults."""

from importlib import import_module

import nodes
import torch
from comfy_api.latest import io

from frecas.nodes import NODES

from .loader import RandomModelLoader

CLASSES = nodes.NODE_CLASS_MAPPINGS | {node.__name__: node for node in [*NODES, RandomModelLoader]}
for extra in ("custom_sampler", "mask", "model_advanced", "model_patch", "pag", "preview_any"):
    module = import_module(f"comfy_extras.nodes_{extra}")
    CLASSES |= {
        name: value for name, value in vars(module).items() if hasattr(value, "INPUT_TYPES")
    }


def widget_defaults(node_id):
    declared, widgets = CLASSES[node_id].INPUT_TYPES(), {}
    for name, (kind, *rest) in (declared["required"] | declared.get("optional", {})).items():
        options = rest[0] if rest else {}
        choices = kind if isinstance(kind, list) else options.get("options")
        if "default" in options or choices:
            widgets[name] = options["default"] if "default" in options else choices[0]
    return widgets


def run_node(node_id, **given):
    """All the node's outputs."""
    node = CLASSES[node_id]
    with torch.inference_mode():
        result = getattr(node(), node.FUNCTION)(**widget_defaults(node_id) | given)
    return result.args if isinstance(result, io.NodeOutput) else result


class Prompt(dict):
    """An API prompt, built by the same calls that `run_node` takes."""

    def add(self, node_id, **given):
        key = str(len(self))
        self[key] = {"class_type": node_id, "inputs": widget_defaults(node_id) | given}
        return [[key, slot] for slot in range(len(CLASSES[node_id].RETURN_TYPES))]


def call(node_id, **given):
    """The node's first output."""
    return run_node(node_id, **given)[0]


def empty(width, height, batch=1):
    return call("EmptyLatentImage", width=width, height=height, batch_size=batch)


def predict(guider, latent, sigma=0.8):
    """The guided, clean prediction for a latent that already has its noise."""
    return call(
        "SamplerCustomAdvanced",
        noise=call("DisableNoise"),
        guider=guider,
        sampler=call("KSamplerSelect", sampler_name="euler"),
        sigmas=torch.tensor([sigma, 0]),
        latent_image=latent,
    )["samples"]
