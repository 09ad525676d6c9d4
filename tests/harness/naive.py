"""The papers' equations, written plainly and sharing no code with the pack."""

import torch


def bilinear(planes, height, width):
    """As two matrices of tent weights."""

    def matrix(new, old):
        at = ((torch.arange(new) + 0.5) * old / new - 0.5).clamp(0, old - 1)
        return (1 - (at[:, None] - torch.arange(old)).abs()).clamp(min=0)

    down, across = matrix(height, planes.shape[-2]), matrix(width, planes.shape[-1])
    return down.to(planes) @ planes @ across.to(planes).T


def fa_cfg(cond, uncond, w_low, w_high, previous_size):
    """Ordinary CFG on each band of each prediction."""
    cond_low, uncond_low = (
        bilinear(bilinear(t, *previous_size), *t.shape[-2:]) for t in (cond, uncond)
    )
    low = (1 - w_low) * uncond_low + w_low * cond_low
    return low + (1 - w_high) * (uncond - uncond_low) + w_high * (cond - cond_low)


def head_maps(q, k, heads):
    """(batch, heads, queries, keys)"""
    pairs = zip(q.chunk(heads, -1), k.chunk(heads, -1), strict=True)
    return torch.stack([(a @ b.mT / a.shape[-1] ** 0.5).softmax(-1) for a, b in pairs], 1)


def apply_maps(maps, v):
    return torch.cat([maps[:, i] @ part for i, part in enumerate(v.chunk(maps.shape[1], -1))], -1)


def as_planes(maps, height, width):
    return maps.mT.reshape(len(maps), -1, height, width)


def reused(q, k, v, heads, stored_planes, grid, weight):
    """FreCaS's Eq. 4, with every map in memory."""
    stored = bilinear(stored_planes, *grid).flatten(2).mT
    return apply_maps((1 - weight) * head_maps(q, k, heads) + weight * stored[:, None], v)
