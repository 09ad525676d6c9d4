from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from frecas.frecas_core import Size, Tiling, Window, background_weight, crop, fit_mask, fuse
from frecas.frecas_core.tiling import WRAPS

canvases = st.builds(Size, st.integers(1, 40), st.integers(1, 40))
seeds = st.none() | st.integers(0, 2**64 - 1)


@st.composite
def tilings(draw):
    tile = Size(draw(st.integers(2, 24)), draw(st.integers(2, 24)))
    overlap = draw(st.none() | st.integers(0, min(tile) - 1))
    mode, wrap = (draw(st.sampled_from(options)) for options in (["fast", "paper"], list(WRAPS)))
    return Tiling.of(tile, overlap, mode, wrap)


@settings(max_examples=300)
@given(canvases, tilings(), seeds, st.integers(0, 50), st.booleans())
def test_every_cell_is_covered_and_a_pointwise_network_is_untouched(
    canvas, tiling, seed, step, snug
):
    largest = tiling.tile
    tiling = tiling.snug(canvas) if snug else tiling
    x = torch.rand(2, 3, *canvas, generator=torch.Generator().manual_seed(0))
    windows, weight = tiling.windows(canvas, seed, step), tiling.weight(canvas)
    assert weight.min() > 0
    assert_close(fuse(canvas, ((w, crop(x, w).exp(), weight) for w in windows)), x.exp())
    for window in windows:
        assert all(side <= most for side, most in zip(window.size, largest, strict=True))
        if tiling.wrap == "none":
            assert 0 <= window.y <= canvas.height - window.height
            assert 0 <= window.x <= canvas.width - window.width


@given(canvases, tilings(), seeds, st.integers(0, 50))
def test_neighbours_share_the_overlap_across_a_wrapped_edge_too(canvas, tiling, seed, step):
    windows = tiling.windows(canvas, seed, step)
    starts = sorted({window.x for window in windows})
    if WRAPS[tiling.wrap][1]:
        starts.append(starts[0] + canvas.width)
    assert (torch.tensor(starts).diff() <= windows[0].width - tiling.overlap.width).all()


def test_fusion_is_a_weighted_mean_and_uncovered_cells_are_zero():
    pieces = [
        (Window(0, 4, 1, 3), torch.full((1, 3), 4.0), 3.0),
        (Window(0, 0, 1, 2), torch.zeros(1, 2) + 8, 1.0),
    ]
    assert fuse(Size(1, 5), pieces).tolist() == [[5, 5, 0, 0, 4]]


def test_the_windows_of_a_4608_by_512_panorama():
    canvas, tile = Size(64, 576), Size(64, 64)
    assert [w.x for w in Tiling.of(tile, mode="paper").windows(canvas, 1)] == list(range(0, 513, 8))
    for wrap in ("none", "x"):
        grids = [Tiling.of(tile, wrap=wrap).windows(canvas, 1, step) for step in range(200)]
        assert max(map(len, grids)) <= 12
        assert all(a != b for a, b in pairwise(grids))


def test_the_grid_follows_the_seed():
    grids = [Tiling.of(Size(64, 64)).windows(Size(64, 576), seed) for seed in (1, 2, 1)]
    assert grids[0] == grids[2] != grids[1]


def test_a_canvas_narrower_than_a_tile_is_still_tiled_along_its_length():
    assert {w.size for w in Tiling.of(Size(64, 64)).windows(Size(20, 200))} == {(20, 64)}


def test_an_overlap_as_large_as_the_tile():
    with pytest.raises(ValueError, match="overlap"):
        Tiling.of(Size(8, 16), 8)


def test_a_thin_stroke_survives_fitting():
    mask = torch.zeros(1, 64, 64)
    mask[:, :, 1] = 1
    assert fit_mask(mask, Size(8, 8))[0, 0, :2].tolist() == [0.125, 0]


def test_the_background_takes_what_is_left():
    weights = [torch.tensor([0, 0.25, 1, 1]), torch.tensor([0, 0.25, 0, 2])]
    assert background_weight(weights[0], weights).tolist() == [1, 0.5, 0, 0]
