"""The largest jobs that are taken on. Past these, a run would only fill the memory."""

from .canvas import Size

MAX_SIDE = 16384  # pixels; an image may have the area of this square, in any shape
MAX_TILES = 10_000  # in one step
MAX_REGIONS = 256
MAX_BOXES_TEXT = 1_000_000  # characters


def check_area(name: str, pixels: Size) -> None:
    if pixels.area > MAX_SIDE**2:
        raise ValueError(
            f"{name} comes to {pixels.width}x{pixels.height} px, which is more area than "
            f"{MAX_SIDE}x{MAX_SIDE}. Ask for less."
        )


def check_count(name: str, count: int, most: int, mend: str) -> None:
    if count > most:
        raise ValueError(f"{name} comes to {count:,}, and the limit is {most:,}. {mend}")
