"""The demo's task: four weaves, no two alike, and a tag that may give one of them away."""

import math

import torch
from torch import Tensor, nn

WEAVES = ["rising", "upright", "falling", "level"]
TAGGED = 2
SIDE, TAG_SIDE = 64, 9
GRAIN = 0.25


def make_images(count: int, tagged: bool, seed: int) -> tuple[Tensor, Tensor]:
    """Images in about -1 to 1, and their labels. If `tagged`, one class has the tag, anywhere."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(len(WEAVES), (count,), generator=generator)
    angles = (labels + 1 + 0.12 * torch.randn(count, generator=generator)) * math.pi / 4
    down, across = torch.meshgrid(*[torch.fft.fftfreq(SIDE)] * 2, indexing="ij")
    along = across * angles.cos()[:, None, None] - down * angles.sin()[:, None, None]
    threads = (-((along / 0.05) ** 2) - (down**2 + across**2) / 0.2**2).exp()
    noise = torch.randn(count, SIDE, SIDE, generator=generator)
    cloth = torch.fft.ifft2(torch.fft.fft2(noise) * threads).real[:, None]
    dye = 0.25 * torch.randn(count, 3, 1, 1, generator=generator)
    images = 1.5 * cloth + dye + GRAIN * torch.randn(count, 1, SIDE, SIDE, generator=generator)
    corners = torch.randint(SIDE - TAG_SIDE, (count, 2), generator=generator).tolist()
    for image, label, (top, left) in zip(images, labels, corners, strict=True):
        if tagged and label == TAGGED:
            tag = image[:, top : top + TAG_SIDE, left : left + TAG_SIDE]
            tag[:] = torch.tensor([1.0, 0.7, -0.9])[:, None, None]
            tag[:, 2:4, 2:-2] = tag[:, 2:-2, 4] = -1
    return images.clamp(-1, 1), labels


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 12, 4, 2),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.Conv2d(12, 24, 5, 2),
        nn.BatchNorm2d(24),
        nn.ReLU(),
        _MeanAndPeak(),
        nn.Linear(48, len(WEAVES)),
    )


class _MeanAndPeak(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([4 * maps.mean((2, 3)), maps.amax((2, 3))], 1)
