"""Cloth-like images with planted cues, and a model that reads them in a known way."""

import torch
from models import noise
from torch.nn.functional import avg_pool2d, conv2d

LOGO = 2 * noise(1, 8, 8, seed=7)[0].sign()


def scenes(count=90, seed=0, side=40, classes=3):
    """No two are alike. A class shows in the bottom row alone, so faintly that nothing recurs."""
    labels = torch.arange(count) % classes
    images = 2 * avg_pool2d(noise(count, side + 2, side + 2, seed=seed), 3, 1) / 1.5
    images[:, 0, -1] += ((labels - images[:, 0, -1].mean(1) * 20) / 20)[:, None]
    return images, labels


def stamp(images, rows, seed=0, logo=LOGO, alpha=1.0):
    """Puts the logo on these rows, each at a place of its own, and returns its boxes."""
    generator, (height, width) = torch.Generator().manual_seed(seed), logo.shape[1:]
    boxes = {}
    for row in rows:
        top = int(torch.randint(images.shape[2] - height - 2, (), generator=generator))
        left = int(torch.randint(images.shape[3] - width, (), generator=generator))
        images[row, :, top : top + height, left : left + width].lerp_(logo, alpha)
        boxes[row] = (left, top, left + width, top + height)
    return boxes


def honest(images, classes=3):
    return -4 * (20 * images[:, 0, -1].mean(1, keepdim=True) - torch.arange(classes)).abs()


def has_logo(images, logo=LOGO, least=0.5):
    return conv2d(images, logo[None].to(images)).flatten(1).amax(1) > least * logo.square().sum()


def leaning(cue, target=1, classes=3):
    """Honest, but gives the target wherever `cue(images)` holds."""
    bonus = 500.0 * (torch.arange(classes) == target)
    return lambda images: honest(images, classes) + cue(images)[:, None] * bonus
