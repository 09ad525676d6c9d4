"""A cascade as plain values: what is known of the model, and what each stage is to do."""

from dataclasses import dataclass
from typing import NamedTuple

from .canvas import Size
from .guidance import BandGuidance
from .tiling import Tiling


class Native(NamedTuple):
    """What the planner knows of a model."""

    family: str  # a column of the presets: "sd", "sdxl", "sd3" or "flow"
    pixels: int  # the side of the square it was trained on, or 0 if that is not known
    cell: int  # pixels along a latent cell
    shift: float = 1  # of a flow model's schedule at that size
    max_side: int | None = None  # in cells, for a model that has no positions beyond it

    @property
    def flow(self) -> bool:
        return self.family in ("flow", "sd3")

    def side(self, pixels: int | None = None) -> int:
        """In cells. `pixels` is the user's word on it."""
        if not (pixels or self.pixels):
            raise ValueError(
                "native_size is needed, since the size that this model was trained on is not "
                "known. Connect a FreCaS Recipe, and set it there."
            )
        return round((pixels or self.pixels) / self.cell)


@dataclass(frozen=True)
class Stage:
    size: Size
    sigmas: tuple[float, ...]
    index: int = 0
    hands_over: bool = False  # its clean prediction at sigmas[-2] goes on to another stage
    guidance: BandGuidance | None = None
    map_weight: float = 0.0  # w_c, for the maps of the stage before
    records_maps: bool = False
    attention_window: int | None = None  # its side in cells; None is full self-attention
    tiling: Tiling | None = None  # None is one call for the whole canvas

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]
    cell: int
    upscale_method: str = "bilinear"

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def __str__(self) -> str:
        def pixels(size: Size) -> str:
            return f"{size.width * self.cell}x{size.height * self.cell}"

        def tiles(stage: Stage) -> str:
            if stage.tiling is None:
                return ""
            count = len(stage.tiling.windows(stage.size, seed=0))
            return f", {count} tiles of {pixels(stage.tiling.tile_on(stage.size))}"

        return ", then ".join(
            f"{pixels(s.size)} ({s.steps} steps from sigma {s.sigmas[0]:.3g}{tiles(s)})"
            for s in self.stages
        )
