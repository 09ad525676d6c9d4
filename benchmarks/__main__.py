"""Runs one benchmark, and prints its tables. Pictures go to output/."""

import argparse
import importlib
import sys
from pathlib import Path

NAMES = (
    *("cost", "timing", "overhead", "small_cards", "growth", "tenfold", "soak"),
    *("quality", "ablation", "tiled_cascade", "panoramas", "regions", "tiled_vae"),
    *("flow_cost", "flow_timing", "flow_quality", "flow_ablation"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    add = parser.add_argument
    add("name", choices=NAMES)
    add("--checkpoint", type=Path, help="for timing and quality, in place of the test networks")
    add("--samples", type=int, default=48, help="images in a row, in multiples of 8")
    add("--first-seed", type=int, default=1000, help="the defaults were tuned on seeds below 100")
    add("--scales", type=int, nargs="+", default=[2, 4], help="sides, over the native side")
    add("--runs", type=int, default=3, help="of each timed row; the fastest counts")
    add(
        "--without",
        nargs="+",
        default=[],
        metavar="ROW",
        help="rows for timing, quality, tiled_cascade and tiled_vae to leave out",
    )
    add("--bf16-vae", action="store_true", help="for measures of quality; far slower on some CPUs")
    add("--photos", type=Path, nargs="+", default=[], help="for tiled_vae")
    add("--tile", type=int, choices=(448, 1088), default=448, help="for tiled_vae, in pixels")
    arguments = parser.parse_args()

    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    importlib.import_module("harness.environment").enter_environment()
    importlib.import_module("harness.in_process").import_comfyui()
    importlib.import_module("comfy.cli_args").args.bf16_vae = arguments.bf16_vae
    with importlib.import_module("torch").inference_mode():
        importlib.import_module(arguments.name).main(arguments)


if __name__ == "__main__":
    main()
