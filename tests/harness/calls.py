"""Calls the pack's nodes and ComfyUI's own in this process, by id, with their widgets' defaults."""

import nodes
import torch
from comfy_api.latest import io
from comfy_extras import nodes_custom_sampler, nodes_model_advanced, nodes_pag

from frecas.nodes import NODES

CLASSES = nodes.NODE_CLASS_MAPPINGS | {node.__name__: node for node in NODES}
for module in (nodes_custom_sampler, nodes_model_advanced, nodes_pag):
    CLASSES |= {
        name: value for name, value in vars(module).items() if hasattr(value, "INPUT_TYPES")
    }


def run_node(node_id, **given):
    """All the node's outputs."""
    node = CLASSES[node_id]
    declared = node.INPUT_TYPES()
    widgets = {}
    for name, (kind, *rest) in (declared["required"] | declared.get("optional", {})).items():
        options = rest[0] if rest else {}
        choices = kind if isinstance(kind, list) else options.get("options")
        if "default" in options or choices:
            widgets[name] = options["default"] if "default" in options else choices[0]
    with torch.inference_mode():
        result = getattr(node(), node.FUNCTION)(**widgets | given)
    return result.args if isinstance(result, io.NodeOutput) else result


def call(node_id, **given):
    """The node's first output."""
    return run_node(node_id, **given)[0]


def empty(width, height, batch=1):
    return call("EmptyLatentImage", width=width, height=height, batch_size=batch)
