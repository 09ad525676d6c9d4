"""Joint attention in parts, against whole matrices at native size."""

import pytest
import torch
from comfy.ldm.flux.layers import EmbedND
from hypothesis import given
from hypothesis import strategies as st

from frecas.frecas_core import Size, Tokens, attend_in_parts, joint_parts
from frecas.frecas_core.windowed import spans

CPU = torch.device("cpu")
EMBED = EmbedND(12, 100, [4, 4, 4])


def rope(positions):
    return EMBED(positions[None].float())[0, 0]


def rotated(x, positions):
    return torch.einsum("ndij,bhndj->bhndi", rope(positions), x.unflatten(-1, (-1, 2))).flatten(-2)


def attend(q, k, v, _=None):
    return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)


def positions(text, grid, planes, extra, centred):
    """As Flux gives them, or as Qwen-Image does. The extra is a reference of another size."""

    def image(index, size):
        cells = torch.cartesian_prod(torch.tensor([index]), *map(torch.arange, size))
        return cells - torch.tensor([0, size[0] // 2, size[1] // 2]) * centred

    words = (torch.arange(text)[:, None].expand(-1, 3) + max(grid) // 2) * centred
    return torch.cat([words, *(image(i, grid) for i in range(planes)), image(planes, (1, extra))])


@given(
    st.builds(Size, st.integers(1, 11), st.integers(1, 11)),
    st.integers(2, 6),
    st.integers(0, 3),
    st.integers(1, 2),
    st.integers(0, 2),
    st.booleans(),
)
def test_each_part_is_a_pass_at_native_size(grid, window, text, planes, extra, centred):
    length = text + planes * grid.area + extra
    q, k, v = torch.randn(3, 1, 2, length, 12, generator=torch.Generator().manual_seed(0))
    starts = tuple(text + plane * grid.area for plane in range(planes))
    parts = joint_parts(Tokens(length, text, grid, starts, centred), window, rope, CPU)
    real = positions(text, grid, planes, extra, centred)
    result = attend_in_parts(attend, rotated(q, real), rotated(k, real), v, parts)

    native = Size(*(min(side, window) for side in grid))
    small = positions(text, native, planes, extra, centred)
    index = torch.arange(length)
    cells = index[text : length - extra].view(planes, *grid)
    expected = torch.full_like(result, torch.nan)

    def native_pass(seen, wanted):
        chosen = torch.cat([index[:text], seen.flatten(), index[length - extra :]])
        turned = (rotated(x[:, :, chosen], small) for x in (q, k))
        kept = torch.isin(chosen, wanted.flatten())
        expected[:, chosen[kept]] = attend(*turned, v[:, :, chosen])[:, kept]

    for rows in spans(grid.height, window):
        for columns in spans(grid.width, window):
            native_pass(cells[:, rows.keys, columns.keys], cells[:, rows.queries, columns.queries])
    thinned = torch.nn.functional.interpolate(cells[None].float(), native, mode="nearest-exact")
    native_pass(thinned.long(), index[~torch.isin(index, cells)])
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("side", [128, 256])
def test_no_part_is_larger_than_a_native_pass(side):
    parts = joint_parts(Tokens(512 + side**2, 512, Size(side, side), (512,)), 64, None, CPU)
    assert {len(part.keys) for part in parts} == {512 + 64**2}
    assert sum(len(part.queries) for part in parts) == 512 + side**2
