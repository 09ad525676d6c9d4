"""The measures of quality, on images whose faults are known."""

import random

import pytest
import torch

from small_model import measures
from small_model.scenes import draw_scene


@pytest.mark.parametrize("seed", range(8))
def test_a_drawn_scene_has_no_faults(seed):
    prompt, image = draw_scene(random.Random(seed))
    assert measures.object_errors(torch.from_numpy(image), prompt) == (0, 0)
    assert measures.glare(torch.from_numpy(image)) == 0


@pytest.mark.parametrize("colour", [(1, 1, 1), (0, 0, 0), (0, 1, 1)])
def test_white_black_and_a_foreign_hue_are_glare(colour):
    image = torch.full((100, 100, 3), 0.5)
    image[20:60, 20:60] = measures.PALETTE[0]
    image[60, 20:45] = torch.tensor(colour)
    assert measures.glare(image) == pytest.approx(25)
