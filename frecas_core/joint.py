"""Windowed attention for transformers, whose text, image and references attend to each other.

The sequence is cut into parts that each look like a pass at native size: as many keys, at the same
relative positions. Queries, keys and values are (batch, heads, tokens, width), after any RoPE.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from .canvas import Size, Window
from .windowed import spans


class Tokens(NamedTuple):
    """What lies where in a sequence. Tokens that are neither text nor in a plane are extras."""

    length: int
    text: int  # how many, at the start
    grid: Size
    planes: tuple[int, ...]  # where the image starts, and then each reference of the image's size
    centred: bool = False  # positions count from the grid's centre, and the text's from its edge


class Part(NamedTuple):
    """One attention call. Its keys start with the text."""

    queries: Tensor
    keys: Tensor
    turns: list[tuple[slice, Tensor]]  # runs of the keys, and the rotation that moves each run
    block: Window | None  # the part of the image that the first queries are


type Rope = Callable[[Tensor], Tensor]
"""From (count, 3) positions, as (frame, y, x), to (count, width / 2, 2, 2) rotations."""


def joint_parts(tokens: Tokens, window: int, rope: Rope | None, device: torch.device) -> list[Part]:
    """A block of the image sees its window, all the text and all extras.

    Text and extras see each other, and the image thinned out to the size of one window.
    """
    native = Size(*(min(side, window) for side in tokens.grid))
    planes = torch.tensor(tokens.planes)[:, None] + torch.arange(tokens.grid.area)
    planes = planes.unflatten(1, tokens.grid)
    rest = torch.arange(tokens.text, tokens.length)
    text, extras = torch.arange(tokens.text), rest[~torch.isin(rest, planes)]
    # How the first cell's position and the text's differ in a pass at native size.
    to_cell, to_text = _origins(native, tokens.centred) - _origins(tokens.grid, tokens.centred)

    def part(
        queries: Tensor, moves: Sequence[Tensor], seen: Tensor, block: Window | None = None
    ) -> Part:
        runs, start, turns = (text, extras, seen.flatten()), 0, []
        for run, move in zip(runs, moves, strict=True):
            if rope and len(run) and move.any():
                turns.append((slice(start, start + len(run)), rope(move.view(-1, 3).to(device))))
            start += len(run)
        return Part(queries.flatten().to(device), torch.cat(runs).to(device), turns, block)

    def blocks() -> Iterator[Part]:
        for rows, columns in product(*(spans(side, window) for side in tokens.grid)):
            frame = torch.tensor([0, rows.keys.start, columns.keys.start]) - to_cell
            queries = planes[:, rows.queries, columns.queries]
            block = Window(rows.queries.start, columns.queries.start, *queries.shape[1:])
            moves = (frame + to_text, frame, torch.zeros(3))
            yield part(queries, moves, planes[:, rows.keys, columns.keys], block)

    down, across = (
        ((torch.arange(few) + 0.5) * (many / few)).long()
        for few, many in zip(native, tokens.grid, strict=True)
    )
    gathered = to_cell + torch.cartesian_prod(
        torch.zeros(len(planes), dtype=torch.long),
        torch.arange(native.height) - down,
        torch.arange(native.width) - across,
    )
    others = [
        part(queries, (to_text - own, -own, gathered - own), planes[:, down][:, :, across])
        for queries, own in ((text, to_text), (extras, torch.zeros(3)))
        if len(queries)
    ]
    return [*blocks(), *others]


def attend_in_parts(
    attend: Callable[[Tensor, Tensor, Tensor, Part], Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    parts: Sequence[Part],
) -> Tensor:
    """Like `attend`, it returns (batch, tokens, heads * width)."""
    result = v.new_empty(len(q), q.shape[2], v.shape[1] * v.shape[3])
    for part in parts:
        keys = k[:, :, part.keys]
        for run, turn in part.turns:
            pairs = keys[:, :, run].unflatten(-1, (-1, 1, 2))
            keys[:, :, run] = (turn * pairs).sum(-1).flatten(-2)
        result[:, part.queries] = attend(q[:, :, part.queries], keys, v[:, :, part.keys], part)
    return result


def _origins(grid: Size, centred: bool) -> Tensor:
    """The positions of the first cell and of the first text token."""
    down, across = (side // 2 * centred for side in grid)
    return torch.tensor([[0, -down, -across], [max(down, across)] * 3]).float()
