"""Turns the shipped workflows into API prompts, as the editor's Export (API) does."""

import json
from typing import Any

from .environment import PACK

type Json = dict[str, Any]
WORKFLOWS = PACK / "workflows"
TEMPLATES = sorted(path.stem for path in WORKFLOWS.glob("*.json"))
LOADERS = {"CheckpointLoaderSimple": 0, "UNETLoader": 0, "CLIPLoader": 1, "VAELoader": 2}
WIDGET_KINDS = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")


def load_workflow(name: str) -> Json:
    return json.loads((WORKFLOWS / f"{name}.json").read_text("utf-8"))


def load_prompt(name: str, schemas: Json) -> Json:
    """`schemas` is the server's /object_info."""
    workflow = load_workflow(name)
    sources = {link: [str(node), slot] for link, node, slot, *_ in workflow["links"]}
    prompt = {}
    for node in workflow["nodes"]:
        if node["type"] == "MarkdownNote":
            continue
        # A workflow saved before an optional widget was added has fewer values than names.
        names, values = widget_names(schemas[node["type"]]), node["widgets_values"]
        inputs = dict(zip(names[: len(values)], values, strict=True))
        inputs.pop("control_after_generate", None)
        inputs |= {slot["name"]: sources[slot["link"]] for slot in node["inputs"] if slot["link"]}
        title = node.get("title", node["type"])
        prompt[str(node["id"])] = {
            "class_type": node["type"],
            "inputs": inputs,
            "_meta": {"title": title},
        }
    return prompt


def workflow_with(name: str, prompt: Json, schemas: Json) -> Json:
    """A template with the node types and widget values that its API prompt has been given."""
    workflow = load_workflow(name)
    for node in workflow["nodes"]:
        if changed := prompt.get(str(node["id"])):
            values = {"control_after_generate": "randomize", **changed["inputs"]}
            names = widget_names(schemas[changed["class_type"]])
            node["type"], node["properties"] = changed["class_type"], {}
            node["widgets_values"] = [values[name] for name in names if name in values]
    return workflow


def widget_names(schema: Json) -> list[str]:
    names = []
    for group in ("required", "optional"):
        for name in schema["input_order"].get(group, ()):
            kind = schema["input"][group][name][0]
            if isinstance(kind, list) or kind in WIDGET_KINDS:
                names += [name, "control_after_generate"] if name.endswith("seed") else [name]
    return names


def inputs_of(prompt: Json, name: str) -> Json:
    """The inputs of the first node that has this title or type."""
    named = (n for n in prompt.values() if name in (n["_meta"]["title"], n["class_type"]))
    return next(named)["inputs"]


def use_small_model(prompt: Json, kind: str = "unet") -> None:
    """Every loader becomes the small model's, which has a checkpoint loader's outputs."""
    shifts = {key: LOADERS.get(node["class_type"]) for key, node in prompt.items()}
    for key, node in prompt.items():
        if shifts[key] is not None:
            node.update(class_type="SmallModelLoader", inputs={"kind": kind})
        for link in node["inputs"].values():
            if isinstance(link, list):
                link[1] += shifts[link[0]] or 0


def model_links(workflow: Json) -> list[Json]:
    return [link for node in workflow["nodes"] for link in node["properties"].get("models", ())]
