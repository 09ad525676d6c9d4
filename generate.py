"""Makes one image with the shipped workflow, on a ComfyUI server that it starts on loopback."""

import argparse
import itertools
import re
import shutil
from pathlib import Path
from typing import Any

from tests.harness.environment import enter_environment

WORKFLOW = "FreCaS SDXL 2048"
SMALL_MODEL_CFG = 3.0


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX*\u00d7]\s*(\d+)\s*)?", text)
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(64 <= side <= 16384 and side % 8 == 0 for side in sides):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size. Write 512 or 768x512, in multiples of 8 from 64 to 16384."
        )
    return sides


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", default="a red disc on gravel", help="default: %(default)s")
    add("--size", type=parse_size, help="512 or 768x512; default: 256, or 2048 with a checkpoint")
    add("--checkpoint", type=Path, help="SD1.x, SD2.x or SDXL; default: the small test model")
    add("--negative", default="", help="what the image should not show")
    add("--seed", type=int, default=0)
    add("--steps", type=int, default=20)
    add("--cfg", type=float, help="default: 7.5, or 3 with the small test model")
    add("--output", type=Path, help="the PNG to write; default: a new file in output/")
    arguments = parser.parse_args()
    if arguments.checkpoint and not arguments.checkpoint.is_file():
        parser.error(f"--checkpoint: there is no file {arguments.checkpoint}. Give its full path.")
    if arguments.output and (
        arguments.output.suffix.lower() != ".png" or arguments.output.is_dir()
    ):
        parser.error(f"--output: {arguments.output} is not a PNG file. End the name with .png.")
    return arguments


def fill_in(schemas: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    from tests.harness.workflows import inputs_of, load_prompt, use_small_model

    prompt = load_prompt(WORKFLOW, schemas)
    sampler, latent = inputs_of(prompt, "FreCaSSampler"), inputs_of(prompt, "Image size")
    if arguments.checkpoint:
        inputs_of(prompt, "CheckpointLoaderSimple")["ckpt_name"] = arguments.checkpoint.name
    else:
        use_small_model(prompt)
        sampler["cfg"] = SMALL_MODEL_CFG
        latent.update(width=256, height=256)
    if arguments.size:
        latent["width"], latent["height"] = arguments.size
    if arguments.cfg is not None:
        sampler["cfg"] = arguments.cfg
    sampler.update(seed=arguments.seed, steps=arguments.steps)
    inputs_of(prompt, "Positive")["text"] = arguments.prompt
    inputs_of(prompt, "Negative")["text"] = arguments.negative
    return prompt


def show_progress(kind: str, data: Any) -> None:
    if kind == "progress":
        last = data["value"] == data["max"]
        print(f"\rStep {data['value']} of {data['max']}", end="\n" if last else "", flush=True)


def main() -> None:
    arguments = parse_arguments()
    enter_environment()
    from tests.harness.server import PromptError, serve

    numbered = (Path("output", f"frecas_{number:04}.png") for number in itertools.count(1))
    output = arguments.output or next(path for path in numbered if not path.exists())
    output.parent.mkdir(parents=True, exist_ok=True)
    print("Starting ComfyUI.", flush=True)
    with serve(arguments.checkpoint and arguments.checkpoint.absolute().parent) as server:
        try:
            (image,) = server.run(fill_in(server.request("/object_info"), arguments), show_progress)
        except PromptError as error:
            raise SystemExit(str(error)) from None
        shutil.copyfile(image, output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
