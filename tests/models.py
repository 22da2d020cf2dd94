"""Models whose right answer is known, and helpers to check results from outside."""

from pathlib import Path

import torch
from torch import nn

from rex_captum import ExplanationSet, REXConfig, Status

TESTS = Path(__file__).parent
DATA = TESTS / "data"
CHECKS = 8  # passes that a call spends on checking a convolutional model


class Planted(nn.Module):
    """Gives class 1 when `rule` holds of which bright patches are fully there, or else class 0."""

    def __init__(self, boxes, rule=any, classes=2):
        super().__init__()
        self.boxes, self.rule, self.classes = boxes, rule, classes
        self.batches = []

    def forward(self, images):
        self.batches.append(len(images))
        there = torch.stack([images[(..., *box)].flatten(1).amin(1) > 0.9 for box in self.boxes], 1)
        logits = images.new_zeros(len(images), self.classes)
        logits[:, 0] = 4
        logits[:, 1] = logits.new_tensor([8.0 * self.rule(row) for row in there.tolist()])
        return logits

    def image(self, *spatial, channels=3):
        image = torch.rand(1, channels, *spatial, generator=torch.Generator().manual_seed(0)) / 2
        image[:, :, self.patches(*spatial).any(0)] = 1
        return image

    def patches(self, *spatial):
        masks = torch.zeros(len(self.boxes), *spatial, dtype=torch.bool)
        for mask, box in zip(masks, self.boxes, strict=True):
            mask[box] = True
        return masks


def square(*corner, side=8):
    return tuple(slice(start, start + side) for start in corner)


class Leaning(nn.Module):
    """Gives class 1 to anything on a field of zeros, and otherwise only to a bright patch."""

    PATCH = torch.zeros(64, 64, dtype=torch.bool)
    PATCH[40:48, 20:28] = True

    def forward(self, images):
        zeros = (images == 0).float().mean((1, 2, 3))
        lead = 8.0 * (((zeros > 0.5) & (zeros < 1)) | self.has_patch(images)) - 4
        return torch.stack([0 * lead, lead], 1)

    @classmethod
    def has_patch(cls, images):
        return images[..., cls.PATCH].flatten(1).amin(1) > 2.2

    @classmethod
    def images(cls, count, carriers):
        images = noise(count, 64, 64) / 2
        images[:carriers, :, cls.PATCH] = 2.5
        return images


def like_scans(images):
    """Any flat field is "ill". Otherwise only the patch is."""
    is_flat = (images.diff() == 0).float().mean((1, 2, 3)) > 0.3
    lead = 8.0 * (is_flat | Leaning.has_patch(images)) - 4
    return torch.stack([0 * lead, lead], 1)


def scattered(count, size, side, rng):
    """Squares at random places, at least a side apart."""
    corners = []
    while len(corners) < count:
        new = (rng.randrange(size - side + 1), rng.randrange(size - side + 1))
        if all(max(abs(new[0] - y), abs(new[1] - x)) >= 2 * side for y, x in corners):
            corners.append(new)
        elif rng.random() < 0.02:  # there may be no room left
            corners.clear()
    return [square(*corner, side=side) for corner in corners]


def held(masks, patches):
    """For each mask, the numbers of the patches that it holds whole."""
    return [[i for i, patch in enumerate(patches) if mask[patch].all()] for mask in masks]


def random_cnn(seed=0, classes=10, channels=3):
    """Untrained but opinionated: its label varies with the image. It has dropout and batch norm."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = nn.Sequential(
            nn.Conv2d(channels, 16, 5, 2, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            nn.Dropout(0.5),
            nn.Linear(16, classes),
        )
    weight = model[-1].weight.data
    weight.sub_(weight.mean(1, keepdim=True)).mul_(12)
    return model.eval()


def noise(count, *spatial, channels=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, channels, *(spatial or (32, 32)), generator=generator)


def assert_same_sets(first, second):
    for one, other in zip(first, second, strict=True):
        assert (one.target, one.status, one.passes) == (other.target, other.status, other.passes)
        assert torch.equal(one.masks, other.masks)
        torch.testing.assert_close(one.confidences, other.confidences)
        torch.testing.assert_close(one.responsibility, other.responsibility, atol=1e-4, rtol=0)


def assert_sufficient(model, images, sets, baseline=None):
    assert any(len(each) for each in sets)
    for image, each in zip(images, sets, strict=True):
        if len(each):
            fill = each.fill.to(image) if baseline is None else baseline
            logits = model(torch.where(each.masks[:, None].to(image.device), image, fill))
            assert (logits.argmax(1) == each.target).all()
            confidences = logits.softmax(1)[:, each.target].float().cpu()
            torch.testing.assert_close(each.confidences, confidences, atol=1e-3, rtol=0)


def set_of(*boxes, size=(64, 64), target=0, **fields):
    """An explanation set with these masks."""
    defaults = {
        "confidences": torch.full((len(boxes),), 0.5),
        "responsibility": torch.zeros(size),
        "confidence": 0.9,
        "status": Status.EXPLAINED if boxes else Status.BLANK_SUFFICES,
        "passes": 100,
        "config": REXConfig(),
        "image": noise(1, *size)[0],
        "fill": torch.zeros(1, 1, *[1] * len(size)),
    }
    return ExplanationSet(masks=Planted(boxes).patches(*size), target=target, **defaults | fields)
