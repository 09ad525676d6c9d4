"""The settings that a recipe does not give, by preset and model family."""

from typing import NamedTuple

from .levels import TIMESTEP_SIGMAS, Spacing, shifted


class Settings(NamedTuple):
    """Lists have one value for each transition, and their first repeats in longer cascades."""

    exit_sigmas: tuple[float, ...]
    late_steps: tuple[int, ...]
    gamma: float
    cfg_high: float  # w_h when cfg is 7.5
    map_weight: float
    capped: bool = False  # FA-CFG's peaks are cut down


class Preset(NamedTuple):
    spacing: Spacing
    windowed: bool
    settings: dict[str, tuple[Settings, Settings]]  # by family: one transition, then more


_T100, _T200, _T400 = (TIMESTEP_SIGMAS[timestep] for timestep in (100, 200, 400))
_PAPER_SD3 = Settings((shifted(0.05, 3),), (8,), 1, 35, 0.5)

PRESETS = {
    "fast": Preset(
        spacing="karras",
        windowed=True,
        settings={
            **dict.fromkeys(
                ("sd", "sdxl"),
                (
                    Settings((_T200,), (6,), 1.5, 45, 0.6, capped=True),
                    Settings((_T200,), (3, 4), 1.75, 45, 0.6, capped=True),
                ),
            ),
            "flow": (
                Settings((0.364,), (6,), 1.5, 35, 0.5),
                Settings((0.364,), (4, 6), 1, 35, 0.5),
            ),
            # Windows cannot bring absolute positions into range, so SD3 re-enters as published.
            "sd3": (_PAPER_SD3._replace(late_steps=(4,)), _PAPER_SD3._replace(late_steps=(2, 4))),
        },
    ),
    "paper": Preset(
        spacing="timesteps",
        windowed=False,
        settings={
            "sd": (Settings((_T100,), (10,), 3, 45, 0.6), Settings((_T200,), (10,), 3, 35, 0.4)),
            "sdxl": (
                Settings((_T200,), (10,), 1.5, 35, 0.6),
                Settings((_T400, _T200), (5, 15), 2, 35, 0.6),
            ),
            **dict.fromkeys(("flow", "sd3"), (_PAPER_SD3, _PAPER_SD3)),
        },
    ),
}
