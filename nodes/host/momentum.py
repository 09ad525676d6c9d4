"""Clears the running average of ComfyUI's APG node, before a latent of another size meets it."""

import torch

from .hooks import Run


def forget_momentum(run: Run) -> None:
    """APG does so when the level rises, but a stage can start below the previous one's end."""
    nothing = torch.zeros(1, 1, 1, 1, device=run.device)
    for hook in run.guider.model_options.get("sampler_pre_cfg_function", ()):
        if getattr(hook, "__qualname__", "").startswith("APG."):
            hook({"conds_out": [nothing] * 2, "sigma": nothing + torch.inf, "cond_scale": 1.0})
