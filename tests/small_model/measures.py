"""Measures on images of drawn scenes, which are (height, width, 3) in 0..1."""

import numpy as np
import torch
from scipy import ndimage

from .scenes import COLOURS

PALETTE = torch.tensor(list(COLOURS.values())) / 255
SEAMLESS = ("gravel", "stripes")  # the grounds that have no upright lines of their own
SPECK = 0.002  # of a square on the short side; a smaller patch of colour is not an object
GROUND_GREYS, GLARING = (0.2, 0.8), 0.2  # the second is a distance in RGB


def colour_masks(image):
    """Where each colour is. Grounds are grey, so hue decides wherever there is enough of it."""
    chroma = image - image.mean(-1, keepdim=True)
    hues = torch.nn.functional.normalize(PALETTE - PALETTE.mean(-1, keepdim=True), dim=-1)
    strength, nearest = (chroma @ hues.T).max(-1)
    return {name: (nearest == index) & (strength > 0.2) for index, name in enumerate(COLOURS)}


def coloured(image):
    return torch.stack(list(colour_masks(image).values())).any(0)


def count_objects(image):
    """The number of separate patches of each colour that has any."""
    counts = {}
    for name, mask in colour_masks(image).items():
        labels, _ = ndimage.label(mask.numpy())
        counts[name] = int((np.bincount(labels.ravel())[1:] > SPECK * min(mask.shape) ** 2).sum())
    return {name: count for name, count in counts.items() if count}


def glare(image):
    """Pixels in 10,000 whose colour no scene has: far from every mix of a ground and a shape."""
    greys = torch.linspace(*GROUND_GREYS, 9).view(-1, 1, 1, 1)
    mixes = greys.lerp(PALETTE[:, None], torch.linspace(0, 1, 9)[:, None]).flatten(0, 2)
    apart = torch.cdist(image.flatten(0, 1), mixes).amin(1)
    return float((apart > GLARING).float().mean() * 10_000)


def iou(a, b):
    return float((a & b).sum() / (a | b).sum().clamp(min=1))


def fine_detail(image):
    """The RMS of what halving the size would lose, on the ground alone."""
    grey = image.mean(-1)[None, None]
    half = torch.nn.functional.interpolate(grey, scale_factor=0.5, mode="area")
    lost = (grey - torch.nn.functional.interpolate(half, grey.shape[-2:], mode="bilinear"))[0, 0]
    ground = torch.from_numpy(~ndimage.binary_dilation(coloured(image).numpy(), iterations=4))
    return float(lost[ground].square().mean().sqrt())


def object_errors(image, prompt):
    """How many patches of colour the prompt did not ask for, and how many it lacks."""
    counts = count_objects(image)
    surplus = [counts.get(colour, 0) - (colour in prompt.split()) for colour in COLOURS]
    return sum(n for n in surplus if n > 0), -sum(n for n in surplus if n < 0)


def layout_drift(image, earlier):
    """1 less the IoU of the shapes in two images of one size."""
    masks = (torch.stack(list(colour_masks(one).values())) for one in (image, earlier))
    return 1 - iou(*masks)


def colour_drift(image, earlier):
    """The RMS difference of two images' means over a 4 by 4 grid, in levels of 255."""
    means = torch.nn.functional.adaptive_avg_pool2d((image - earlier).movedim(-1, 0), 4)
    return float(means.square().mean().sqrt() * 255)


def column_steps(image):
    """At each column, the step in colour between the 4 px on either side, in levels of 255.

    Averaging down the column cancels texture, and leaves straight edges. Column 0's step is across
    the image's edge. Shapes count as the ground's mean colour.
    """
    ground = ~coloured(image)
    columns = image.where(ground[..., None], image[ground].mean(0)).mean(0)
    sides = (columns.roll(-offset, 0) - columns.roll(offset + 1, 0) for offset in range(4))
    return (sum(sides) / 4).abs().mean(-1) * 255


def worst_seam(image):
    """The largest step across a column, leaving out the borders."""
    return float(column_steps(image)[8:-8].max())
