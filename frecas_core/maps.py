"""Cross-attention maps: recording them in one stage and blending them into the next.

Queries, keys and values are (batch, tokens, heads * width). A map is (batch, prompt tokens,
height, width), and sums to 1 over the prompt wherever it is known and to 0 elsewhere.
"""

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import grid_sample

from .canvas import Size, Window, fuse, resize

QUERIES_AT_ONCE = 4096  # bounds the memory that the scores of all heads take


class MapRecorder:
    """Averages the maps of one pass through a network over its heads and blocks."""

    def __init__(self) -> None:
        self.sums: dict[Size, dict[Window, Tensor]] = {}
        self.blocks = 0

    def add(
        self,
        q: Tensor,
        k: Tensor,
        heads: int,
        grid: Size,
        window: Window | None = None,
        bias: Tensor | float = 0,
    ) -> None:
        """A block may come one `window` of its grid at a time. `bias` is added to all scores."""
        keys = rearrange(k.float(), "b t (heads d) -> b heads d t", heads=heads)
        keys = keys * keys.shape[2] ** -0.5
        queries = rearrange(q, "b n (heads d) -> b heads n d", heads=heads)
        parts = [
            (part.float() @ keys).add_(bias).softmax(-1).mean(1)
            for part in queries.split(QUERIES_AT_ONCE, 2)
        ]
        window, sums = window or Window(0, 0, *grid), self.sums.setdefault(grid, {})
        sums[window] = sums.get(window, 0) + torch.cat(parts, 1).mT.unflatten(-1, window.size)
        self.blocks += window[:2] == (0, 0)

    def average(self, size: Size) -> Tensor:
        planes = (
            fuse(grid, ((window, total, 1.0) for window, total in sums.items()))
            for grid, sums in self.sums.items()
        )
        return torch.stack([resize(plane, size) for plane in planes]).sum(0) / self.blocks


def fit_maps(maps: Tensor, grid: Size, view: tuple[Window, Size] | None = None) -> Tensor:
    """Resize maps in 2-D to a block's `grid`, as (batch, image tokens, prompt tokens).

    `view` is the window that the network sees and the size of its canvas, if it sees only a part.
    """
    window, canvas = view or (Window(0, 0, *grid), grid)

    def positions(start: int, length: int, side: int, count: int, stored: int) -> Tensor:
        centres = (torch.arange(count, device=maps.device) + 0.5) * (length / count) + start
        return (centres % side * (2 / side) - 1).clamp(1 / stored - 1, 1 - 1 / stored)

    down, across = map(positions, window[:2], window.size, canvas, grid, Size.of(maps))
    points = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)
    fitted = grid_sample(maps, points.expand(len(maps), -1, -1, -1), align_corners=False)
    return fitted.flatten(2).mT.contiguous()


def reuse_maps(attended: Tensor, v: Tensor, fitted: Tensor, weight: float) -> Tensor:
    """Attention under the map (1 - weight) * own + weight * stored, FreCaS's Eq. 4.

    Attention is linear in its map, so `attended` can come from any fused kernel.
    """
    kept = 1 - weight * fitted.sum(-1, keepdim=True)
    return (attended * kept.to(attended)).baddbmm_(
        fitted.to(attended), v.to(attended), alpha=weight
    )


def reuse_joint_maps(
    attended: Tensor, among_text: Tensor, to_text: Tensor, v: Tensor, fitted: Tensor, weight: float
) -> Tensor:
    """For joint attention: blend how each query shares out what it gives to the text, not how much.

    `among_text` is attention over the text's keys alone, and `v` holds the text's values. `to_text`
    is joint attention on values that are 1 for the text and 0 elsewhere, which is that amount.
    """
    return attended.addcmul(to_text, reuse_maps(among_text, v, fitted, weight) - among_text)
