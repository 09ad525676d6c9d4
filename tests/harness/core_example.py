"""The example in docs/core.md, run as printed in a Python that has no ComfyUI."""

import os
import re
import subprocess
import sys

from .environment import PACK

DRIVER = """
import importlib.util
from diffusers import AutoencoderKL, UNet2DConditionModel

assert importlib.util.find_spec("comfy") is None
torch.manual_seed(0)
unet = UNet2DConditionModel(
    down_block_types=["CrossAttnDownBlock2D"] * 2, up_block_types=["CrossAttnUpBlock2D"] * 2,
    block_out_channels=[32, 32], layers_per_block=1, cross_attention_dim=16, attention_head_dim=2,
)
vae = AutoencoderKL(
    down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4,
    block_out_channels=[32] * 4,
)
text, sizes = torch.randn(2, 7, 16), []
unet.register_forward_pre_hook(lambda _, args: sizes.append(tuple(args[0].shape[2:])))
image, again, no_maps, no_bands = (
    generate(unet, vae, text, 168, 104, 64, recipe=frecas.Recipe(**overrides))
    for overrides in ({}, {}, {"map_weight": 0}, {"cfg_high": 7.5})
)
assert image.shape == (1, 3, 104, 168) and image.isfinite().all()
assert sorted(set(sizes)) == [(8, 12), (13, 21)], set(sizes)
assert torch.equal(image, again)
assert (image - no_maps).abs().max() > 1e-3 and (image - no_bands).abs().max() > 1e-3
"""


def run_core_example(installed, scratch):
    (example,) = re.findall(
        r"```python\n(.*?)```", (PACK / "docs/core.md").read_text("utf-8"), re.S
    )
    script = scratch / "example.py"
    script.write_text(example + DRIVER, "utf-8")
    environment = {**os.environ, "PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
