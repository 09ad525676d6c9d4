"""The entry level and the parts of the flow default, on the small Flux at 4 times the area."""

from argparse import Namespace
from functools import partial
from typing import Any

import flow_quality
import methods
import quality

CHANGES: dict[str, dict[str, Any]] = {
    "F 0.18, as for SD3 in the paper": {"exit_sigmas": "0.136", "gamma": 1},
    "F 0.36": {"gamma": 0},
    "F 0.49, the default": {},
    "F 0.60, as in HiFlow": {"gamma": 2.8},
    "without map reuse": {"map_weight": 0},
    "without raised guidance": {"cfg_high": 1},
    "with full attention": {"self_attention": "full"},
    "with 30 + 16 steps": {"schedule": {"steps": 30}, "late_steps": "16"},
}


def main(arguments: Namespace) -> None:
    rows: dict[str, quality.Method] = {
        name: partial(methods.cascade, **changes) for name, changes in CHANGES.items()
    }
    quality.compare("flow ablation", rows, flow_quality.batches(arguments, 2, cfg=1), {})
