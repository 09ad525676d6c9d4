"""The paper's ablation and sweeps, with its SDXL settings on the small model."""

from argparse import Namespace
from functools import partial

import quality
import scenes
from methods import paper_as_for_sdxl

CHANGES = {
    "cascade": {"cfg_high": scenes.CFG, "map_weight": 0},
    "+ FA-CFG": {"map_weight": 0},
    "+ map reuse (w_h 11.5, w_c 0.6)": {},
    **{f"w_h {weight}": {"cfg_high": weight} for weight in (6, 20, 35)},
    **{f"w_c {weight}": {"map_weight": weight} for weight in (0.3, 1.0)},
}


def main(arguments: Namespace) -> None:
    rows = {name: partial(paper_as_for_sdxl, **changes) for name, changes in CHANGES.items()}
    quality.compare("ablation", rows, list(scenes.batches(arguments, 2)), {})
