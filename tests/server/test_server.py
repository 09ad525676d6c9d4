"""The pack as users meet it: installed in a real server, and driven through /prompt."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from harness.environment import PACK
from harness.server import PromptError, serve
from harness.workflows import WORKFLOWS, inputs_of, load_prompt, use_small_model
from small_model.measures import colour_masks, count_objects

TEMPLATES = sorted(path.stem for path in WORKFLOWS.glob("*.json"))
SMALL_TEXTS = {"Left: prompt": "blue square", "Right: prompt": "red disc", "Negative": ""}


@pytest.fixture(scope="module")
def server():
    with serve(flags=["--preview-method=latent2rgb"]) as running:
        yield running


@pytest.fixture(scope="module")
def schemas(server):
    return server.request("/object_info")


def reduced(name, schemas, seed=0):
    prompt = load_prompt(name, schemas)
    use_small_model(prompt)
    for node in prompt.values():
        inputs = node["inputs"]
        if "text" in inputs:
            inputs["text"] = SMALL_TEXTS.get(node["_meta"]["title"], "gravel")
        if "cfg" in inputs:
            inputs.update(cfg=3, seed=seed)
    latent = inputs_of(prompt, "EmptyLatentImage")
    native = 512 if "panorama" in name else 1024
    latent.update({side: min(latent[side] * 128 // native, 256) for side in ("width", "height")})
    return prompt


def read(path):
    return torch.from_numpy(np.array(Image.open(path))) / 255


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_gives_its_image(name, server, schemas):
    prompt = reduced(name, schemas)
    (image,) = map(read, server.run(prompt))
    latent = inputs_of(prompt, "EmptyLatentImage")
    assert image.shape == (latent["height"], latent["width"], 3)
    assert image.std() > 0.03
    if "regions" in name:
        blue, red = (colour_masks(image)[colour].nonzero()[:, 1] for colour in ("blue", "red"))
        assert blue.float().mean() < latent["width"] / 2 < red.float().mean()


def test_the_templates_are_listed(server):
    assert sorted(server.request("/workflow_templates")["ComfyUI-FreCaS"]) == TEMPLATES


def test_the_pack_adds_only_its_own_nodes_and_explains_every_socket(schemas):
    ours = {name: s for name, s in schemas.items() if s["python_module"].endswith("ComfyUI-FreCaS")}
    assert {"FreCaSSampler", "MultiDiffusionTiles"} < set(ours)
    for name, schema in ours.items():
        assert name.startswith(("FreCaS", "MultiDiffusion"))
        assert schema["description"]
        assert all(schema["output_tooltips"])
        for group in ("required", "optional"):
            assert all(options["tooltip"] for _, options in schema["input"].get(group, {}).values())


def test_one_bar_with_previews_and_the_same_image_after_a_cancel(server, schemas):
    def run(seed, listen=None):
        prompt = reduced("FreCaS SDXL 2048", schemas, seed)
        inputs_of(prompt, "EmptyLatentImage").update(width=192, height=160)
        return read(server.run(prompt, listen)[0])

    def cancel_at_the_third_step(kind, data):
        if kind == "progress" and data["value"] >= 3:
            server.request("/interrupt", {})

    messages = []
    first = run(1, lambda *message: messages.append(message))
    bar = [(data["value"], data["max"]) for kind, data in messages if kind == "progress"]
    assert bar == sorted(bar)
    assert {total for _, total in bar} == {bar[-1][0]}
    assert sum(kind == "preview" for kind, _ in messages) == bar[-1][0]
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
    image = read(tmp_path / "output" / "frecas_0001.png")
    assert (image.shape, count_objects(image)) == ((256, 256, 3), {"red": 1})


@pytest.mark.parametrize("argument", ["--size=100", "--checkpoint=absent", "--output=image.jpg"])
def test_the_run_command_names_a_bad_argument(argument, tmp_path):
    command = [sys.executable, PACK / "generate.py", argument]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert argument.partition("=")[0] in done.stderr.splitlines()[-1]
