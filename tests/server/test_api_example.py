"""The script in docs/api.md, with the small model for SDXL and a small size."""

import re
import subprocess
import sys

from harness.environment import PACK
from harness.reduced import read_image
from small_model.measures import colour_masks

SWAPS = {
    '"CheckpointLoaderSimple", ckpt_name="sd_xl_base_1.0.safetensors"': '"SmallModelLoader"',
    "width=2048, height=2048": "width=144, height=144",
}


def test_the_example_runs(server, tmp_path):
    page = (PACK / "docs" / "api.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for printed, small in SWAPS.items():
        assert script.count(printed) == 1
        script = script.replace(printed, small)
    command = [sys.executable, "-I", "-S", "-c", script, server.url]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = colour_masks(read_image(tmp_path / "regions.png"))
    blue, red = (found[colour].nonzero()[:, 1].float().mean() for colour in ("blue", "red"))
    assert blue < 72 < red
