"""The Region Editor as a node. The browser tests draw on it."""

import json

import pytest
import torch

from harness.calls import call
from small_model.loader import SmallClip

LEFT = {"prompt": "red disc", "x": 0, "y": 0, "width": 0.5, "height": 1, "weight": 2}


def edit(*boxes, **given):
    text = json.dumps({"version": 1, "boxes": boxes})
    return call("MultiDiffusionRegionEditor", **{"clip": SmallClip(), "boxes": text} | given)


def test_boxes_join_the_chain_with_their_prompts_and_weights():
    mask = torch.ones(1, 4, 4)
    earlier = call("MultiDiffusionRegion", conditioning=SmallClip()("dots"), mask=mask)
    first, left = edit(LEFT | {"prompt": "blue square", "weight": 0}, LEFT, regions=earlier)
    assert first is earlier[0]
    assert torch.equal(left.positive[0][0], SmallClip()("red disc")[0][0])
    assert left.weight == 2
    assert [float(half.mean()) for half in left.mask.chunk(2, -1)] == [1, 0]


def test_a_new_editor_adds_nothing():
    assert call("MultiDiffusionRegionEditor", clip=SmallClip()) == ()


def test_a_checkpoint_without_a_text_encoder():
    with pytest.raises(ValueError, match="clip is missing"):
        edit(LEFT, clip=None)


def test_too_many_regions_are_refused_before_any_is_encoded():
    full = edit(LEFT) * 256
    with pytest.raises(ValueError, match="number of regions comes to 257"):
        edit(LEFT, clip=object(), regions=full)
    with pytest.raises(ValueError, match="number of regions comes to 257"):
        call("MultiDiffusionRegion", conditioning=full[0].positive, mask=full[0].mask, regions=full)
