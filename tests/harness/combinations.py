"""Seeded cases that mix the pack's nodes with what else users put in a workflow."""

import random
from itertools import combinations, islice

import comfy.samplers
import torch
from comfy.weight_adapter import LoRAAdapter
from comfy_extras import nodes_apg, nodes_easycache, nodes_freelunch

from .calls import CLASSES, call, run_node
from .flow_networks import (
    FAMILIES,
    SPECS,
    flow_controlnet,
    flow_latent,
    flow_prompt,
    tiny_transformer,
    tiny_vae_for,
)
from .networks import TINY_VAE, TRUE_SIZE, build_controlnet, build_vae, random_prompt, tiny_model

CLASSES |= {"APG": nodes_apg.APG, "EasyCache": nodes_easycache.EasyCacheNode}
CLASSES |= {"FreeU": nodes_freelunch.FreeU_V2}
FACTORS = {
    "family": [*TRUE_SIZE, *FAMILIES],
    "node": ["cascade", "tiled cascade", "custom", "upscale", "tiles", "wrapped tiles"],
    "sampler": ["euler", "dpmpp_2m", "euler_ancestral", "heun", "uni_pc", "euler_cfg_pp"],
    "size": [(16, 16), (13, 19), (8, 8), (5, 7), (9, 30), (20, 18)],  # cells; native is 8 by 8
    "batch": [1, 2],
    "mask": [False, True],
    "control": [False, True],
    "regions": [False, True],
    "patch": [
        None,
        "LoRA",
        "RescaleCFG",
        "PerturbedAttentionGuidance",
        "APG",
        "FreeU",
        "EasyCache",
    ],
}
PLAIN = {name: values[0] for name, values in FACTORS.items()}


def pairs_of(case):
    return set(combinations(case.items(), 2))


def cases(count, seed=0):
    """Each is the one of many draws that has the most pairs of values not yet seen together."""
    rng, seen = random.Random(seed), set()

    def draws():
        while True:
            yield {name: rng.choice(values) for name, values in FACTORS.items()}

    for _ in range(count):
        case = max(islice(draws(), 200), key=lambda one: len(pairs_of(one) - seen))
        seen |= pairs_of(case)
        yield case


class Workflow:
    def __init__(self, family, size, batch, mask, control, patch, sampler, scheduler="simple"):
        if family in SPECS:
            model, self.vae = tiny_transformer(family), tiny_vae_for(family)
            self.prompts = [flow_prompt(seed) for seed in range(3)]
            latent = flow_latent(family, *size, batch, seed=0 if mask else None)
        else:
            model, self.vae = tiny_model(family), build_vae(**TINY_VAE)
            self.prompts = [random_prompt(model, seed) for seed in range(3)]
            latent = {"samples": noise(batch, 4, *size) * mask}
        self.pixels = [side * self.vae.spacial_compression_encode() for side in size]
        positive, negative, _ = self.prompts
        if control and family in (*TRUE_SIZE, "SD3", "Flux", "Qwen-Image"):
            net = flow_controlnet(family, model) if family in SPECS else build_controlnet(model)
            given = {"positive": positive, "negative": negative, "image": noise(1, 40, 56, 3)}
            given |= {"control_net": net, "vae": self.vae}
            positive, negative = run_node("ControlNetApplyAdvanced", **given)
        self.job = {
            "model": with_patch(model, patch),
            "positive": positive,
            "negative": negative,
            "latent_image": latent | ({"noise_mask": torch.eye(3)[None]} if mask else {}),
            "cfg": 2.0,
            "steps": 3,
            "sampler_name": sampler,
            "scheduler": scheduler,
        }

    def run(self, node, regions=False):
        """The image."""
        job, vae = dict(self.job), self.vae
        if regions:
            mask = torch.tensor([[[1.0, 0]]])
            chain = call("MultiDiffusionRegion", conditioning=self.prompts[2], mask=mask)
            job["model"] = call(
                "MultiDiffusionApplyRegions", model=job["model"], regions=chain, vae=vae
            )
        tile = 10 * vae.spacial_compression_encode() * (node == "tiled cascade")
        growing = {"vae": vae, "recipe": call("FreCaSRecipe", late_steps="2", tile_size=tile)}
        guidance = {name: job[name] for name in ("model", "positive", "negative", "cfg")}
        match node:
            case "upscale":
                batch, (height, width) = len(job["latent_image"]["samples"]), self.pixels
                given = {"image": noise(batch, 37, 45, 3), "width": width, "height": height}
                given |= {"sampler_name": job["sampler_name"]}
                return call("FreCaSUpscale", **guidance | growing | given)
            case "custom":
                parts = {
                    "noise": call("RandomNoise"),
                    "guider": call("CFGGuider", **guidance),
                    "sampler": comfy.samplers.sampler_object(job["sampler_name"]),
                    "sigmas": call("BasicScheduler", model=job["model"], steps=3),
                    "latent_image": job["latent_image"],
                }
                samples = call("FreCaSSamplerCustom", **parts | growing)
            case "cascade" | "tiled cascade":
                samples = call("FreCaSSampler", **job | growing)
            case "tiles" | "wrapped tiles":
                wrap = "none" if node == "tiles" else "both"
                samples = call("MultiDiffusionTiledSampler", wrap=wrap, **job)
        return call("MultiDiffusionDecode", samples=samples, vae=vae)


def with_patch(model, patch):
    if patch == "LoRA":
        key, weight = next((k, w) for k, w in model.model.state_dict().items() if w.ndim == 2)
        up, down = noise(len(weight), 1) / 10, noise(1, weight.shape[1]) / 10
        model = model.clone()
        assert model.add_patches({key: LoRAAdapter(set(), (up, down, None, None, None, None))})
        return model
    if patch == "FreeU" and "model_channels" not in model.model.model_config.unet_config:
        return model  # the node itself takes only UNets
    settings = {"momentum": -0.5} if patch == "APG" else {}
    return call(patch, model=model, **settings) if patch else model


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))
