"""What a cascade can be told. Its preset fills in the rest."""

from dataclasses import dataclass

from .checks import check_choice, check_range
from .presets import PRESETS
from .tiling import WRAPS, Tiling

UPSCALE_METHODS = ("bilinear", "bicubic", "nearest-exact")
MAX_STAGES = 8
MAX_STEPS = 1000


@dataclass(frozen=True)
class Recipe:
    """A preset and overrides of it. None and () leave the choice to the preset.

    `exit_sigmas` and `late_steps` hold one value for all transitions, or one for each.
    `stages` counts the first stage too. `cfg_high` is w_h itself, whatever the cfg.
    `capped` is whether FA-CFG's peaks are cut down to their image's mean.
    A stage of more area than `tile_pixels` squared is tiled; `tiling` sets the tiles outright.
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
    tile_pixels: int | None = None
    vae_tile_pixels: int | None = None
    tiling: Tiling | None = None
    wrap: str = "none"
    capped: bool | None = None

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, PRESETS)
        check_choice("upscale_method", self.upscale_method, UPSCALE_METHODS)
        check_range("native_size", self.native_pixels, 64)
        check_choice("wrap", self.wrap, WRAPS)
        check_range("tile_size", self.tile_pixels, 32)
        check_range("vae_tile_size", self.vae_tile_pixels, 128)
        check_range("stages", self.stages, 1, MAX_STAGES)
        check_range("gamma", self.gamma, 0, 8)
        check_range("cfg_high", self.cfg_high, 0, 1000)
        check_range("map_weight", self.map_weight, 0, 1)
        for sigma in self.exit_sigmas:
            check_range("exit_sigmas", sigma, 0.03, 10)
        for steps in self.late_steps:
            check_range("late_steps", steps, 1, MAX_STEPS)
