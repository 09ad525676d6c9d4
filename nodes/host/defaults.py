"""The widgets' defaults suit UNets. On some other models they would ruin the image."""

import logging

from comfy.model_patcher import ModelPatcher

from .families import native_of

CFG, SCHEDULER = 7.5, "karras"


def suited_cfg(model: ModelPatcher, cfg: float) -> float:
    if cfg == CFG and model.model.model_config.unet_config.get("guidance_embed"):
        logging.info("FreCaS: this model has its guidance built in, so cfg %g runs as 1.", CFG)
        return 1.0
    return cfg


def suited_scheduler(model: ModelPatcher, scheduler: str) -> str:
    if scheduler == SCHEDULER and native_of(model).flow:
        logging.info("FreCaS: %s does not suit a flow model, so simple runs.", SCHEDULER)
        return "simple"
    return scheduler
