import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from frecas.frecas_core import (
    BandGuidance,
    Codec,
    MapRecorder,
    Size,
    Window,
    fit_maps,
    reuse_maps,
    transition,
    windowed_attention,
)
from frecas.frecas_core.windowed import spans
from harness import naive

sizes = st.builds(Size, st.integers(1, 13), st.integers(1, 13))


def randoms(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def attention(q, k, v):
    return naive.apply_maps(naive.head_maps(q, k, 2), v)


@given(sizes, st.sampled_from([1.5, 2, 3]), st.floats(0, 10), st.floats(0, 45))
def test_fa_cfg(previous, scale, w_low, w_high):
    previous = previous.times(2)
    cond, uncond = randoms(*[(2, 4, *previous.times(scale))] * 2)
    guided = BandGuidance(scale, w_high, follows_cfg=False)(cond, uncond, w_low)
    assert_close(guided, naive.fa_cfg(cond, uncond, w_low, w_high, previous), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("cfg", "weight"), [(7.5, 35), (1, 1), (3, 1 + 2 * 34 / 6.5), (0.5, 0.5)])
def test_the_high_weight_follows_cfg(cfg, weight):
    assert BandGuidance(2).high_weight(cfg) == pytest.approx(weight)


@given(sizes, st.sampled_from([(2, 4), (2, 16, 1)]), st.floats(0, 45))
def test_capped_guidance_cuts_each_cell_down_to_its_own_images_mean(size, leading, w_high):
    cond, uncond = randoms(*[(*leading, *size.times(2))] * 2)
    cond[1] *= 100
    free, capped = (
        BandGuidance(2, w_high, follows_cfg=False, capped=flag).beyond_cfg(cond, uncond, 50)
        for flag in (False, True)
    )
    for before, after in zip(free, capped, strict=True):
        lengths = before.norm(dim=0)
        cut = before / lengths * lengths.mean()
        assert_close(after, before.where(lengths <= lengths.mean(), cut), rtol=1e-4, atol=1e-4)


def test_capped_guidance_adds_nothing_where_the_prompts_agree():
    (uncond,) = randoms((2, 4, 16, 16))
    cond = uncond.clone()
    cond[1, :, 0, 0] += 1000
    extra = BandGuidance(2, capped=True).beyond_cfg(cond, uncond, 7.5)
    assert extra.isfinite().all()
    assert extra[1, :, 0, 0].all()
    assert not extra[0].any()
    assert not extra[1, :, 8:].any()


def test_strong_guidance_does_not_overflow_fp16():
    cond = torch.tensor([[3000.0, -3000], [-3000, 3000]], dtype=torch.float16)
    assert_close(BandGuidance(2)(cond, -cond, 7.5), cond.float() * 69)


@given(sizes, st.floats(0, 1))
def test_map_reuse_is_the_materialised_equation(grid, weight):
    q, k, v, old_q, small_q = randoms(
        (2, grid.area, 8), (2, 5, 8), (2, 5, 8), (2, 60, 8), (2, 15, 8)
    )
    recorder = MapRecorder()
    blocks = [(old_q, Size(6, 10)), (2 * old_q, Size(6, 10)), (small_q, Size(3, 5))]
    for queries, size in blocks:
        recorder.add(queries, k, 2, size)
    stored = sum(
        naive.bilinear(naive.as_planes(naive.head_maps(queries, k, 2).mean(1), *size), 6, 10)
        for queries, size in blocks
    ) / len(blocks)
    fitted = fit_maps(recorder.average(Size(6, 10)), grid)
    expected = naive.reused(q, k, v, 2, stored, grid, weight)
    assert_close(reuse_maps(attention(q, k, v), v, fitted, weight), expected, atol=1e-5, rtol=0)


def test_an_off_centre_object_stays_where_it_was():
    maps = torch.zeros(1, 1, 4, 8)
    maps[..., 2:, :2] = 1
    expected = torch.zeros(8, 16, dtype=torch.bool)
    expected[4:, :4] = True
    assert torch.equal(fit_maps(maps, Size(8, 16)).view(8, 16) > 0.5, expected)


def test_a_window_gets_its_own_part_of_the_map_even_across_the_edge():
    (maps,) = randoms((1, 3, 4, 6))
    whole = naive.bilinear(maps, 8, 12).roll(-9, -1)[..., 2:6, :5]
    part = fit_maps(maps, Size(4, 5), (Window(2, 9, 4, 5), Size(8, 12)))
    assert_close(naive.as_planes(part, 4, 5), whole)


def test_attention_is_untouched_where_no_map_is_known():
    attended, v = randoms((1, 6, 8), (1, 5, 8))
    assert torch.equal(reuse_maps(attended, v, torch.zeros(1, 6, 5), 0.6), attended)


@given(sizes, st.integers(2, 14))
def test_windowed_attention_is_attention_under_a_mask(grid, window):
    q, k, v = randoms(*[(2, grid.area, 8)] * 3)
    sees = torch.zeros(*grid, *grid)
    for row in spans(grid.height, window):
        for column in spans(grid.width, window):
            sees[row.queries, column.queries] = 0
            sees[row.queries, column.queries, row.keys, column.keys] = 1
    sees = sees.view(grid.area, grid.area)
    assert sees.diagonal().all()
    assert (sees.sum(1) == min(window, grid.height) * min(window, grid.width)).all()
    maps = naive.head_maps(q, k, 2) * sees
    expected = naive.apply_maps(maps / maps.sum(-1, keepdim=True), v)
    assert_close(windowed_attention(attention, q, k, v, grid, window), expected)


def test_key_windows_are_centred_and_clamped():
    found = [(span.queries.start, span.queries.stop, span.keys.start) for span in spans(64, 32)]
    assert found == [(0, 16, 0), (16, 32, 8), (32, 48, 24), (48, 64, 32)]


def test_a_transition_enlarges_pixels_not_latents():
    codec = Codec(torch.nn.PixelUnshuffle(2), torch.nn.PixelShuffle(2), cell=2)
    image = randoms((3, 3, 6, 10))[0].sigmoid()
    grown = transition(codec.encode(image), Size(5, 9), codec)
    assert_close(codec.decode(grown), naive.bilinear(image, 10, 18))
