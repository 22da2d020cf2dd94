"""An image's fine grain, and statistics that tell one grain from another."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d
from torchvision.transforms.functional import gaussian_blur

from .matching import blurred

SIGMA = 1 / 80  # of the longer side
LARGEST_SIDE = 128  # of the middle, in which the statistics are taken
BANDS = 5  # of the spectrum, along each axis
STEPS = (0.002, 0.006, 0.015, 0.035, 0.08, 0.18, 0.4)  # the edges of a histogram's bins
FAINTEST = 1e-6  # a power that 8 bits cannot hold


def smoothed(images: Tensor) -> Tensor:
    sigma = max(SIGMA * max(images.shape[2:]), 1)
    reach = min(round(2.5 * sigma), min(images.shape[2:]) - 1)
    return gaussian_blur(images, [2 * reach + 1] * 2, [sigma] * 2)


def power_of(images: Tensor) -> Tensor:
    """The spectrum of each image's residual: what a blur takes from it."""
    return torch.fft.rfft2(images - smoothed(images)).abs().square().mean(1, keepdim=True)


def excess(images: Tensor, usual: Tensor) -> Tensor:
    """Each image's residual, less what the `usual` power accounts for at each frequency."""
    spectrum = torch.fft.rfft2(images - smoothed(images))
    power = blurred(spectrum.abs().square().mean(1, keepdim=True), 3)
    gain = (1 - usual.to(power) / (power + FAINTEST)).clamp(min=0).sqrt()
    return torch.fft.irfft2(gain * spectrum, images.shape[2:])


def statistics(images: Tensor) -> Tensor:
    """(N, D): the spectrum and its peaks, the sizes of steps, and how many levels are in use."""
    top, left = (max(length - LARGEST_SIDE, 0) // 2 for length in images.shape[2:])
    images = images[..., top : top + LARGEST_SIDE, left : left + LARGEST_SIDE].float().nan_to_num()
    grey, colour = images.mean(1), images[:, 0] - images[:, -1]
    steps = [grey.diff(order, axis) for order in (1, 2) for axis in (1, 2)]
    steps += [grey.diff(dim=1).diff(dim=2), colour.diff(dim=2)]
    sizes = [_histogram(each.abs()).sqrt() for each in steps]
    levels = _shares_of_levels(images[:, 0])
    entropy = torch.special.entr(levels).sum(1, keepdim=True)
    roughness = levels.diff().abs().sum(1, keepdim=True)
    return torch.cat([_spectrum(grey), *sizes, entropy, roughness], 1)


def _spectrum(grey: Tensor) -> Tensor:
    height, width = grey.shape[1:]
    window = (torch.hann_window(height)[:, None] * torch.hann_window(width)).to(grey)
    centred = grey - grey.mean((1, 2), keepdim=True)
    power = torch.fft.rfft2(window * centred, norm="ortho").abs().square()
    folded = (power + power.flip(1).roll(1, 1))[:, : height // 2 + 1].cpu() + FAINTEST
    means, peaks = (
        pool(folded, BANDS).flatten(1).log() for pool in (adaptive_avg_pool2d, adaptive_max_pool2d)
    )
    return torch.cat([means - means.mean(1, keepdim=True), peaks - means], 1).to(grey)


def _histogram(values: Tensor) -> Tensor:
    below = torch.stack([(values <= edge).sum((1, 2)) for edge in STEPS], 1) / values[0].numel()
    return torch.cat([below[:, :1], below.diff(), 1 - below[:, -1:]], 1)


def _shares_of_levels(channel: Tensor) -> Tensor:
    """Sorting needs no scatter, which CUDA cannot do repeatably."""
    ordered = (255 * channel).round().clamp(0, 255).flatten(1).to(torch.int16).sort().values
    edges = torch.arange(257, device=channel.device).to(ordered).expand(len(channel), -1)
    return torch.searchsorted(ordered, edges.contiguous()).diff() / ordered.shape[1]
