"""The pack as users meet it: installed in a real server, and driven through /prompt."""

import subprocess
import sys

import pytest
import torch

from harness.environment import PACK
from harness.reduced import read_image, reduce_prompt
from harness.server import PromptError
from harness.workflows import inputs_of, load_prompt
from small_model.measures import count_objects


def reduced(name, schemas, seed=0):
    return reduce_prompt(load_prompt(name, schemas), seed)


def test_a_plan_then_one_bar_with_previews_and_the_same_image_after_a_cancel(server, schemas):
    def run(seed, listen=None):
        prompt = reduced("FreCaS SDXL 2048", schemas, seed)
        inputs_of(prompt, "Image size").update(width=192, height=160)
        return read_image(server.run(prompt, listen)[0])

    def cancel_at_the_third_step(kind, data):
        if kind == "progress" and data["value"] >= 3:
            server.request("/interrupt", {})

    messages = []
    first = run(1, lambda *message: messages.append(message))
    bar = [(data["value"], data["max"]) for kind, data in messages if kind == "progress"]
    assert bar == sorted(bar)
    assert {total for _, total in bar} == {bar[-1][0]}
    assert sum(kind == "preview" for kind, _ in messages) == bar[-1][0]
    kind, plan = next(message for message in messages if message[0] in ("frecas.plan", "progress"))
    assert kind == "frecas.plan"
    assert sum(stage["steps"] for stage in plan["stages"]) == bar[-1][0]
    with pytest.raises(PromptError, match="cancelled"):
        run(2, cancel_at_the_third_step)
    assert torch.equal(run(1), first)


def test_a_refusal_reaches_the_client(server, schemas):
    prompt = reduced("MultiDiffusion panorama", schemas)
    inputs_of(prompt, "MultiDiffusionTiledSampler")["overlap"] = 128
    with pytest.raises(PromptError, match="overlap is 128"):
        server.run(prompt)


def test_the_run_command_draws_one_red_disc(tmp_path):
    command = [sys.executable, PACK / "generate.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Step 1 of" in done.stdout
    image = read_image(tmp_path / "output" / "frecas_0001.png")
    assert (image.shape, count_objects(image)) == ((256, 256, 3), {"red": 1})


@pytest.mark.parametrize("argument", ["--size=100", "--checkpoint=absent", "--output=image.jpg"])
def test_the_run_command_names_a_bad_argument(argument, tmp_path):
    command = [sys.executable, PACK / "generate.py", argument]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert argument.partition("=")[0] in done.stderr.splitlines()[-1]
