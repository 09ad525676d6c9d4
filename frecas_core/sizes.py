"""How large each stage of a cascade is, and how one that is too large for a call is tiled."""

import math
from itertools import product

from .canvas import Size
from .recipe import MAX_STAGES
from .tiling import GRAIN, WRAPS, Tiling

NEAR_NATIVE = 1.1  # up to this ratio of sides, one stage is enough
MAX_GROWTH = 2.25  # of the side, in one transition
THIN = 3  # a longer shape than this is beyond what models draw well in one piece
USUAL = 4  # native sides


def asked_size(source: Size, height: int, width: int, scale: float) -> Size:
    """A side of 0 keeps the source's shape. If both are 0, the source grows by `scale`."""
    in_shape = source.times(max(height / source.height, width / source.width) or scale)
    return Size(height or in_shape.height, width or in_shape.width)


def stage_sizes(target: Size, native_side: int, stages: int | None = None) -> list[Size]:
    """From the native size, in the target's shape, up to the target by equal factors."""
    ratio = over_native(target, native_side)
    if ratio <= (1 if stages else NEAR_NATIVE):
        return [target]
    return [shrink(target, ratio), *sizes_up_to(target, ratio, stages)]


def sizes_up_to(target: Size, ratio: float, stages: int | None) -> list[Size]:
    """The stages that follow one whose side is `ratio` times less than the target's."""
    count = stages - 1 if stages else min(math.ceil(math.log(ratio, MAX_GROWTH)), MAX_STAGES - 1)
    return [shrink(target, ratio ** (1 - i / count)) for i in range(1, count)] + [target]


def over_native(size: Size, native_side: int) -> float:
    """A ratio of sides. It goes by area, or for a thin shape by the short side."""
    return (min(size) if _is_thin(size) else math.sqrt(size.area)) / native_side


def shrink(target: Size, ratio: float) -> Size:
    """Round to the grain. A wrong shape would stretch the image, so it counts more than area."""

    def choices(side: int) -> set[int]:
        grains = side / ratio / GRAIN
        return {min(side, GRAIN * max(1, f(grains))) for f in (math.floor, math.ceil)}

    def error(size: Size) -> float:
        down, across = (math.log(a * ratio / b) for a, b in zip(size, target, strict=True))
        return 3 * abs(down - across) + abs(down + across)

    return min(sorted(map(Size._make, product(*map(choices, target)))), key=error)


def panorama_tiling(size: Size, native_side: int, limit: int | None, wrap: str) -> Tiling | None:
    """One row of native tiles, for a thin first stage of more than the native area."""
    along = min(native_side, limit or native_side)
    longer = size.area > (NEAR_NATIVE * along) ** 2
    if not (_is_thin(size) and longer and min(size) <= along * NEAR_NATIVE + GRAIN):
        return None
    across = max(along, min(size))
    if limit and along * across > limit**2:
        along = _in_grains(limit**2 / across)
    return Tiling.of(Size(*(across if side == min(size) else along for side in size)), wrap=wrap)


def fitting_tiling(
    size: Size, native_side: int, limit: int | None, longest: int | None, wrap: str
) -> Tiling | None:
    """The least work in calls of at most `limit` squared cells, and `longest` along a side."""
    overlap = max(1, min(native_side, limit or native_side) // 4)
    whole = Size(*(side + overlap * wraps for side, wraps in zip(size, WRAPS[wrap], strict=True)))
    longest = longest or max(whole)
    limit = min(limit or longest, longest)

    def tiling(tile: Size) -> Tiling:
        return Tiling(tile, Size(*(min(overlap, side - 1) for side in tile)), "fast", wrap, False)

    def work(option: Tiling) -> tuple[int, int]:
        return option.count_on(size) * option.tile_on(size).area, max(option.tile)

    if whole.area <= limit**2 and max(whole) <= longest:
        return None if wrap == "none" else tiling(whole)
    # At a usual size, tiles near the limit take it, so that no larger canvas needs a larger call.
    square = tiling(Size(limit, limit))
    if size.area <= (USUAL * native_side) ** 2 and min(square.snug(size).tile) >= limit - overlap:
        return square
    heights = (min(whole.height, longest, _in_grains(limit * 2 ** (n / 8))) for n in range(-4, 5))
    tiles = (Size(height, min(_in_grains(limit**2 / height), longest)) for height in heights)
    return min((tiling(tile).snug(size) for tile in (square.tile, *tiles)), key=work)


def _in_grains(cells: float) -> int:
    return int(cells // GRAIN * GRAIN or cells)


def _is_thin(size: Size) -> bool:
    return max(size) > THIN * min(size)
