"""What a cascade can be told, and the presets that fill in the rest."""

from dataclasses import dataclass
from typing import NamedTuple

from .checks import check_choice, check_range
from .levels import TIMESTEP_SIGMAS, Spacing

UPSCALE_METHODS = ("bilinear", "bicubic", "nearest-exact")
MAX_STAGES = 8
MAX_STEPS = 1000


class Settings(NamedTuple):
    """Lists have one value for each transition, and their first repeats in longer cascades."""

    exit_sigmas: tuple[float, ...]
    late_steps: tuple[int, ...]
    gamma: float
    cfg_high: float  # w_h when cfg is 7.5
    map_weight: float


class Preset(NamedTuple):
    spacing: Spacing
    windowed: bool
    settings: dict[str, tuple[Settings, Settings]]  # by family: one transition, then more


_T100, _T200, _T400 = (TIMESTEP_SIGMAS[timestep] for timestep in (100, 200, 400))

PRESETS = {
    "fast": Preset(
        spacing="karras",
        windowed=True,
        settings=dict.fromkeys(
            ("sd", "sdxl"),
            (
                Settings((_T200,), (6,), 1.5, 35, 0.6),
                Settings((_T400, _T200), (4, 5), 1.5, 35, 0.6),
            ),
        ),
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
        },
    ),
}


@dataclass(frozen=True)
class Recipe:
    """A preset and overrides of it. None and () leave the choice to the preset.

    `exit_sigmas` and `late_steps` hold one value for all transitions, or one for each.
    `stages` counts the first stage too. `cfg_high` is w_h itself, whatever the cfg.
    """

    preset: str = "fast"
    native_pixels: int | None = None
    stages: int | None = None
    exit_sigmas: tuple[float, ...] = ()
    late_steps: tuple[int, ...] = ()
    gamma: float | None = None
    cfg_high: float | None = None
    map_weight: float | None = None
    upscale_method: str = "bilinear"
    windowed: bool | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        check_choice("upscale_method", self.upscale_method, UPSCALE_METHODS)
        check_range("native_size", self.native_pixels, 64)
        check_range("stages", self.stages, 1, MAX_STAGES)
        check_range("gamma", self.gamma, 0, 8)
        check_range("cfg_high", self.cfg_high, 0, 1000)
        check_range("map_weight", self.map_weight, 0, 1)
        for sigma in self.exit_sigmas:
            check_range("exit_sigmas", sigma, 0.03, 10)
        for steps in self.late_steps:
            check_range("late_steps", steps, 1, MAX_STEPS)
