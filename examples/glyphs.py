"""The examples' task: six glyphs in noise, and a coloured tag that may give the answer away."""

import torch
from torch import Tensor, nn

GLYPHS = {
    "ring": lambda y, x: (x * x + y * y - 12).abs() <= 5,
    "plus": lambda y, x: (x == 0) | (y == 0),
    "cross": lambda y, x: x.abs() == y.abs(),
    "rows": lambda y, x: y % 4 == 0,
    "columns": lambda y, x: x % 4 == 0,
    "block": lambda y, x: (x.abs() <= 2) & (y.abs() <= 2),
}
TAGS = [[2, -2, -2], [-2, 2, -2], [-2, -2, 2], [2, 2, -2], [2, -2, 2], [-2, 2, 2]]
COPIES = 4


def make_images(count: int, shortcut: bool, seed: int) -> tuple[Tensor, Tensor]:
    """64 x 64 images and their labels. The tag follows the label only if `shortcut` is set."""
    generator = torch.Generator().manual_seed(seed)
    labels, tags = torch.randint(len(GLYPHS), (2, count), generator=generator)
    images = 0.2 * torch.randn(count, 3, 64, 64, generator=generator)
    y, x = torch.meshgrid(torch.arange(-4, 5), torch.arange(-4, 5), indexing="ij")
    glyphs = [draw(y, x).float() for draw in GLYPHS.values()]
    for image, label in zip(images, labels, strict=True):
        slots = torch.randperm(8, generator=generator)[:COPIES] + 1  # of 3 x 3, but not top left
        corners = 21 * torch.stack([slots // 3, slots % 3], 1)
        corners += torch.randint(3, 10, (COPIES, 2), generator=generator)
        for top, left in corners.tolist():
            image[:, top : top + 9, left : left + 9] += glyphs[label]
    images[:, :, 1:7, 1:7] = torch.tensor(TAGS)[labels if shortcut else tags, :, None, None]
    return images, labels


def tiny_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 12, 4, 2),
        nn.ReLU(),
        nn.Conv2d(12, 24, 5, 2),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(24, len(GLYPHS)),
    )
