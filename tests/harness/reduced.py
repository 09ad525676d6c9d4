"""Fits a template's API prompt to the small models: their loader, words and sizes."""

import json

import numpy as np
import torch
from PIL import Image, ImageDraw

from .workflows import use_small_model

LEFT, RIGHT = "blue square", "red disc"
EXAMPLE_SIDE = 96
TEXTS = {"Left: prompt": LEFT, "Right: prompt": RIGHT, "Negative": "", "Background": "gravel"}


def reduce_prompt(prompt, seed=0):
    kinds = {node["class_type"] for node in prompt.values()}
    is_flow = "EmptySD3LatentImage" in kinds
    use_small_model(prompt, "flux" if is_flow else "unet")
    for node in prompt.values():
        inputs, title = node["inputs"], node["_meta"]["title"]
        changes = {"seed": seed, "noise_seed": seed, "cfg_low": 3, "cfg_high": 0}
        changes["cfg"] = 1 if is_flow else 3  # the small Flux has its guidance built in
        changes["text"] = TEXTS.get(title, "red disc on gravel")
        if title == "Image size":
            changes["width"], changes["height"] = reduced_size(inputs, kinds)
        if node["class_type"] == "FreCaSUpscale":
            changes["scale"] = 1.5
        if "boxes" in inputs:
            document = json.loads(inputs["boxes"])
            for box, text in zip(document["boxes"], (LEFT, RIGHT), strict=True):
                box["prompt"] = text
            changes["boxes"] = json.dumps(document)
        inputs |= {name: value for name, value in changes.items() if name in inputs}
    return prompt


def reduced_size(size, kinds):
    """The least that still grows or is tiled, since the VAE takes most of a run's time."""
    if size["width"] > size["height"]:
        return 192, 128
    if "FreCaSTransition" in kinds:
        return 96, 96
    return (128, 128) if "MultiDiffusionRegionSampler" in kinds else (160, 160)


def draw_example(path):
    """In place of the example.png that ComfyUI comes with."""
    image = Image.new("RGB", (EXAMPLE_SIDE, EXAMPLE_SIDE), "grey")
    ImageDraw.Draw(image).circle((40, 50), 24, fill=(220, 35, 35))
    image.save(path)


def read_image(path):
    return torch.from_numpy(np.array(Image.open(path))) / 255
