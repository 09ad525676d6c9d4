"""The table of model families."""

from typing import NamedTuple

import comfy.model_sampling
from comfy import supported_models
from comfy.model_patcher import ModelPatcher

from ...frecas_core import Native

NATIVE_SIZE_OPTION = "frecas_native_size"  # a loader may set this model option, in pixels


class Family(NamedTuple):
    config: type
    presets: str
    native_pixels: int
    native_pixels_v: int  # of its v-prediction checkpoints
    cell: int


FAMILIES = (
    Family(supported_models.SD15, "sd", 512, 512, 8),
    Family(supported_models.SD20, "sd", 512, 768, 8),
    Family(supported_models.SDXL, "sdxl", 1024, 1024, 8),
    Family(supported_models.SDXLRefiner, "sdxl", 1024, 1024, 8),
)
# These derive from SD20's class, but do not draw images from a prompt.
LOOKALIKES = (supported_models.SD_X4Upscaler, supported_models.LotusD)


def native_of(model: ModelPatcher) -> Native:
    config = model.model.model_config
    sampling = model.get_model_object("model_sampling")
    family = next((row for row in FAMILIES if isinstance(config, row.config)), None)
    is_flow = isinstance(sampling, comfy.model_sampling.CONST)
    if family is None or is_flow or isinstance(config, LOOKALIKES):
        raise ValueError(
            f"model is {type(config).__name__}{' with flow sampling' if is_flow else ''}, a family "
            "that is not supported. Connect an SD1.x, SD2.x or SDXL model (eps or v-prediction)."
        )
    predicts_v = isinstance(sampling, comfy.model_sampling.V_PREDICTION)
    pixels = family.native_pixels_v if predicts_v else family.native_pixels
    return Native(family.presets, model.model_options.get(NATIVE_SIZE_OPTION, pixels), family.cell)
