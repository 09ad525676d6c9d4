"""Regions: different prompts in different places."""

import logging
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from comfy_api.latest import io
from torch import Tensor

from ..frecas_core import Size
from ..frecas_core.boxes import VERSION, parse_boxes
from ..frecas_core.checks import check_choice
from ..frecas_core.limits import MAX_REGIONS, check_count
from . import inputs
from .host.region_conds import Region
from .host.regions import Bootstrap, with_regions
from .host.sampling import Conditioning
from .host.vae import check_vae, encode_colours
from .tiles import CATEGORY, sample_tiled, tile_inputs, tile_options

RegionsSocket = io.Custom("MULTIDIFFUSION_REGIONS")

BOX_MASK = Size(1024, 1024)  # stretched over the image, like any mask
BOOTSTRAP = 0.3
BACKDROPS = {
    "grey": torch.full((1, 3), 0.5),
    "random colours": torch.rand(20, 3, generator=torch.Generator().manual_seed(0)),
}


def region_inputs() -> list[io.Input]:
    return [
        RegionsSocket.Input("regions", tooltip="From a Region Editor, or a chain of Regions."),
        inputs.vae("The model's own VAE, which encodes the backdrop."),
    ]


def bootstrap_options() -> list[io.Input]:
    return inputs.optional(
        inputs.number(
            "bootstrap",
            BOOTSTRAP,
            0,
            1,
            "For this first share of the timesteps, each region is drawn alone on a plain "
            "backdrop, so that its subject fills the mask. 0: off.",
        ),
        io.Combo.Input(
            "backdrop",
            list(BACKDROPS),
            tooltip="What lies around a region meanwhile. The paper's random colours can leak.",
        ),
        io.Boolean.Input(
            "centre",
            default=True,
            tooltip="Meanwhile shows each region in the middle of the picture, where models like "
            "to put their subject. The paper does not.",
        ),
    )


def in_regions(
    model: ModelPatcher,
    regions: tuple[Region, ...] | None,
    vae: VAE,
    bootstrap: float = BOOTSTRAP,
    backdrop: str = "grey",
    centre: bool = True,
) -> ModelPatcher:
    if regions is None:
        raise ValueError("regions is missing. Connect a MultiDiffusion Region or Region Editor.")
    check_choice("backdrop", backdrop, BACKDROPS)
    check_vae(vae, model)
    return with_regions(
        model, regions, Bootstrap(bootstrap, centre, encode_colours(vae, BACKDROPS[backdrop]))
    )


def check_region_count(count: int) -> None:
    check_count("The number of regions", count, MAX_REGIONS, "Join those that share a prompt.")


class MultiDiffusionRegion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionRegion",
            display_name="MultiDiffusion Region",
            category=CATEGORY,
            description="Adds a prompt and its place to a chain of regions.",
            inputs=[
                io.Conditioning.Input(
                    "conditioning", tooltip="The region's prompt, with any LoRA hook or ControlNet."
                ),
                io.Mask.Input(
                    "mask", tooltip="Soft or hard. It is stretched over the whole image."
                ),
                *inputs.optional(
                    RegionsSocket.Input("regions", tooltip="The regions so far."),
                    io.Conditioning.Input(
                        "negative", tooltip="In place of the sampler's negative."
                    ),
                    inputs.number(
                        "weight",
                        1,
                        0,
                        10,
                        "Its say where regions overlap. Below 1, the background mixes in.",
                    ),
                ),
            ],
            outputs=[RegionsSocket.Output("chain", "regions", "The regions so far, and this one.")],
        )

    @classmethod
    def execute(
        cls,
        conditioning: Conditioning,
        mask: Tensor | None,
        regions: tuple[Region, ...] | None = None,
        negative: Conditioning | None = None,
        weight: float = 1,
    ) -> io.NodeOutput:
        regions = regions or ()
        if not conditioning:
            raise ValueError("conditioning is empty. Connect the region's prompt.")
        if mask is None or mask.ndim < 2 or not mask.numel() or not mask.isfinite().all():
            raise ValueError("mask is missing or not finite. Connect one that marks the region.")
        check_region_count(len(regions) + 1)
        mask = mask.reshape(-1, *mask.shape[-2:]).float().clamp(0, 1)
        if not (weight and mask.any()):
            logging.warning(
                "MultiDiffusion: the region after number %d has an empty mask or no weight, and is "
                "left out. Load Image gives an empty mask until one is painted.",
                len(regions),
            )
            return io.NodeOutput(regions)
        return io.NodeOutput((*regions, Region(conditioning, negative, mask, weight)))


class MultiDiffusionRegionEditor(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        boxes = io.String.Input(
            "boxes",
            default=f'{{"version": {VERSION}, "boxes": []}}',
            multiline=True,
            dynamic_prompts=False,
            socketless=True,
            tooltip="Drag to draw a box, then type its prompt.",
        )
        boxes.extra_dict = {"widgetType": "FRECAS_BOXES"}  # web/frecas.js supplies this widget
        return io.Schema(
            node_id="MultiDiffusionRegionEditor",
            display_name="MultiDiffusion Region Editor",
            category=CATEGORY,
            description="Draw boxes on the image's shape, and give each its own prompt.",
            inputs=[
                io.Clip.Input("clip", tooltip="The text encoder for the boxes' prompts."),
                boxes,
                RegionsSocket.Input("regions", optional=True, tooltip="The regions so far."),
            ],
            outputs=[RegionsSocket.Output("chain", "regions", "The regions so far, and these.")],
        )

    @classmethod
    def execute(
        cls, clip: CLIP | None, boxes: str, regions: tuple[Region, ...] | None = None
    ) -> io.NodeOutput:
        if clip is None:
            raise ValueError("clip is missing. Connect a loader that has a text encoder.")
        regions, active = regions or (), [box for box in parse_boxes(boxes) if box.weight]
        check_region_count(len(regions) + len(active))
        drawn = [
            Region(
                clip.encode_from_tokens_scheduled(clip.tokenize(box.prompt)),
                None,
                box.mask(BOX_MASK)[None],
                box.weight,
            )
            for box in active
        ]
        return io.NodeOutput((*regions, *drawn))


class MultiDiffusionApplyRegions(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionApplyRegions",
            display_name="MultiDiffusion Apply Regions",
            category=CATEGORY,
            description="Gives regions to any sampler, FreCaS Sampler included. The sampler's "
            "positive prompt becomes the background.",
            inputs=[inputs.model(), *region_inputs(), *bootstrap_options()],
            outputs=[io.Model.Output(tooltip="For any sampler.")],
        )

    @classmethod
    def execute(cls, **given: Any) -> io.NodeOutput:
        return io.NodeOutput(in_regions(**given))


class MultiDiffusionRegionSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MultiDiffusionRegionSampler",
            display_name="MultiDiffusion Region Sampler",
            category=CATEGORY,
            description="KSampler with regions, on tiles if the image is larger than one.",
            inputs=[
                *inputs.ksampler(positive="The background: all that no region covers."),
                *tile_inputs(),
                *region_inputs(),
                *tile_options(),
                *bootstrap_options(),
            ],
            outputs=[io.Latent.Output(tooltip="The finished latent.")],
        )

    @classmethod
    def execute(cls, model: ModelPatcher, **given: Any) -> io.NodeOutput:
        names = {widget.id for widget in region_inputs() + bootstrap_options()}
        model = in_regions(model, **{name: given.pop(name) for name in names & given.keys()})
        return io.NodeOutput(sample_tiled(model, **given))
