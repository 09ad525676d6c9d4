"""Self-attention whose cost is linear in area, after ScaleDiff.

Queries go in blocks of half a window. Each block sees the window of keys that is centred on it,
moved inside the image at the borders.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .canvas import Size

type Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


class Span(NamedTuple):
    """Along one axis: a block's queries and the keys that they see."""

    queries: slice
    keys: slice


def spans(side: int, window: int) -> list[Span]:
    """Equal blocks, as few as will do. Later ones overrule the few cells that they overlap."""
    if window >= side:
        return [Span(slice(0, side), slice(0, side))]
    count = -(-side // max(1, window // 2))
    block = -(-side // count)
    result = []
    for index in range(count):
        start = index * (side - block) // (count - 1)
        first_key = min(max(start - (window - block) // 2, 0), side - window)
        result.append(Span(slice(start, start + block), slice(first_key, first_key + window)))
    return result


def windowed_attention(
    attend: Attention, q: Tensor, k: Tensor, v: Tensor, grid: Size, window: int
) -> Tensor:
    """Run `attend` on windows of `grid`. Tensors are (batch, tokens in row order, channels)."""
    rows, columns = spans(grid.height, window), spans(grid.width, window)
    if len(rows) == len(columns) == 1:
        return attend(q, k, v)

    def strips(tokens: Tensor, parts: list[slice]) -> Tensor:
        """Once columns are cut into strips, any run of rows is a view, and needs no copy."""
        image = tokens.unflatten(1, grid)
        return torch.stack([image[:, :, part] for part in parts], 1).flatten(0, 1)

    q = strips(q, [column.queries for column in columns])
    k, v = (strips(tokens, [column.keys for column in columns]) for tokens in (k, v))
    for row in rows:
        seen = (q[:, row.queries], k[:, row.keys], v[:, row.keys])
        attended = attend(*(part.flatten(1, 2) for part in seen))
        if row is rows[0]:
            result = attended.new_empty(*q.shape[:3], attended.shape[-1])
        result[:, row.queries] = attended.unflatten(1, seen[0].shape[1:3])
    result = result.unflatten(0, (-1, len(columns)))
    image = result.new_empty(len(result), *grid, result.shape[-1])
    for index, column in enumerate(columns):
        image[:, :, column.queries] = result[:, index]
    return image.flatten(1, 2)
