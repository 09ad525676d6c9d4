"""What a release promised: its nodes' schemas, and what its workflows' values mean."""

import json
import shutil
from pathlib import Path

from comfy.samplers import KSampler

from .environment import PACK
from .workflows import WORKFLOWS, Json, load_prompt

RELEASES = PACK / "tests" / "releases"
OURS = ("FreCaS", "MultiDiffusion")


def promises(schemas: Json) -> Json:
    """Of each node: its inputs in order, and its outputs."""

    def described(schema: Json, group: str, name: str) -> Json:
        kind, options = schema["input"][group][name]
        choices = options.get("options", [])
        own = [] if choices in (KSampler.SAMPLERS, KSampler.SCHEDULERS) else choices
        return {"name": name, "group": group, "type": kind, "choices": own}

    return {
        node_id: {
            "inputs": [
                described(schema, group, name)
                for group in ("required", "optional")
                for name in schema["input_order"].get(group, ())
            ],
            "outputs": schema["output"],
        }
        for node_id, schema in schemas.items()
        if node_id.startswith(OURS)
    }


def meanings(folder: Path, schemas: Json) -> Json:
    """The named values that each saved workflow gives to the pack's nodes."""
    return {
        path.stem: {
            key: node["inputs"]
            for key, node in load_prompt(str(path.with_suffix("")), schemas).items()
            if node["class_type"].startswith(OURS)
        }
        for path in sorted(folder.glob("workflows/*.json"))
    }


def freeze(version: str, schemas: Json) -> None:
    folder = RELEASES / version
    shutil.copytree(WORKFLOWS, folder / "workflows", ignore=shutil.ignore_patterns("*.jpg"))
    for name, value in {"nodes": promises(schemas), "values": meanings(folder, schemas)}.items():
        (folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n", "utf-8")
