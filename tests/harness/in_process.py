"""Makes ComfyUI and the pack importable in this process, the way a server has them."""

import importlib.util
import sys

import torch

from .environment import PACK, find_comfyui


def device_flags() -> list[str]:
    return [] if torch.accelerator.is_available() else ["--cpu", "--use-pytorch-cross-attention"]


def import_comfyui() -> None:
    """Afterwards `comfy` and `nodes` are the host's, and `frecas` is this pack."""
    sys.path.insert(0, str(find_comfyui()))
    from comfy import cli_args

    cli_args.parser.parse_args(device_flags(), namespace=cli_args.args)
    importlib.import_module("comfy.utils").set_progress_bar_enabled(False)
    spec = importlib.util.spec_from_file_location("frecas", PACK / "__init__.py")
    sys.modules["frecas"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["frecas"])
