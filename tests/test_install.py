"""The ways of installing, each from a repository made of this working tree."""

import os
import shutil
import subprocess
import sys

import pytest

from harness.core_example import run_core_example
from harness.environment import PACK

MAIN_JOB = """
import asyncio, sys
from harness.in_process import import_comfyui
import_comfyui()
del sys.modules["frecas"]
import nodes, torch
from harness.networks import TINY_VAE, build_vae, random_prompt, tiny_model

torch.set_grad_enabled(False)
model, vae = tiny_model(), build_vae(**TINY_VAE)
for folder in sys.argv[1:]:
    assert asyncio.run(nodes.load_custom_node(folder))
    sampler, decode = map(nodes.NODE_CLASS_MAPPINGS.pop, ["FreCaSSampler", "MultiDiffusionDecode"])
    assert sampler.RELATIVE_PYTHON_MODULE.endswith(folder.replace("\\\\", "/").split("/")[-1])
    samples = sampler.execute(
        model=model, vae=vae, seed=0, steps=3, cfg=3.0, sampler_name="euler", scheduler="karras",
        positive=random_prompt(model, 1), negative=random_prompt(model, 2), denoise=1.0,
        latent_image={"samples": torch.zeros(1, 4, 16, 16)},
    )[0]
    image = decode.execute(samples=samples, vae=vae)[0]
    assert image.shape == (1, 128, 128, 3) and image.isfinite().all()
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("origin") / "pack"
    shutil.copytree(PACK, folder, ignore=shutil.ignore_patterns(".git", ".*_cache", "*venv*"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "The working tree"]):
        run("git", *command, cwd=folder)
    return folder


def test_a_clone_of_any_name_and_the_registrys_archive_run_the_main_job(repository, tmp_path):
    clone, packed = tmp_path / "my pack-v1.0 é", tmp_path / "frecas"
    run("git", "clone", repository.as_uri(), clone)
    home = dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path))  # for comfy-cli's own settings
    comfy = [sys.executable, "-m", "comfy_cli", "--skip-prompt"]
    run(*comfy, "node", "pack", cwd=clone, env={**os.environ, **home, "DO_NOT_TRACK": "1"})
    shutil.unpack_archive(clone / "node.zip", packed)
    assert not [*packed.rglob("*test*.py"), *packed.glob("benchmarks/*.py")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    run(sys.executable, "-c", MAIN_JOB, clone, packed, cwd=tmp_path, env=environment)


def test_the_core_installs_from_a_wheel_and_from_git_and_runs_its_example(repository, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    installed = []
    for name, source in {"wheel": wheel, "git": f"git+{repository.as_uri()}"}.items():
        run(*pip, "install", "--no-deps", "--target", tmp_path / name, source)
        files = (tmp_path / name).rglob("*.py")
        installed.append({file.relative_to(tmp_path / name): file.read_bytes() for file in files})
    assert installed[0] == installed[1]
    assert {file.parts[0] for file in installed[0]} == {"frecas_core"}
    run_core_example(tmp_path / "wheel", tmp_path)
