"""Finds where a small picture recurs, by normalised correlation of fine detail."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

SCALES = tuple(1.06**step for step in range(-4, 5))  # thin lines need steps this fine
LARGEST_SIDE = 256  # larger images are matched at a fraction of their size
MARGIN = 4  # by which a match may hang over the edge
# A window with far less detail than the template is not it, whatever its shape.
LEAST_ENERGY = 0.15


class Match(NamedTuple):
    score: float
    box: tuple[int, int, int, int]  # left, top, right and bottom, in the image's pixels


def shrinkage(shape: Sequence[int]) -> int:
    return -(-max(shape[-2:]) // LARGEST_SIDE)


def detail(images: Tensor) -> Tensor:
    """What is left after a local mean is taken off, which is much the same on any background."""
    images = avg_pool2d(images, factor) if (factor := shrinkage(images.shape)) > 1 else images
    return images - blurred(images, 5)


def blurred(images: Tensor, side: int) -> Tensor:
    padded = pad(images, [side // 2, (side - 1) // 2] * 2, mode="replicate")
    return avg_pool2d(avg_pool2d(padded, (side, 1), 1), (1, side), 1)


def resized(picture: Tensor, height: float, width: float) -> Tensor:
    size = max(round(height), 1), max(round(width), 1)
    if size == picture.shape[1:]:
        return picture
    return interpolate(picture[None], size, mode="bilinear")[0]


class Scanner:
    """Holds a batch's spectra, for any number of templates."""

    def __init__(self, images: Tensor) -> None:
        self._factor, self._size = shrinkage(images.shape), images.shape[-2:]
        fine = pad(detail(images), [MARGIN] * 4)
        self._extent = fine.shape[-2:]
        self._fast = [-(-length // 16) * 16 for length in self._extent]
        self._spectra = torch.fft.rfft2(fine, self._fast)
        self._sums = pad(fine.square().sum(1).cumsum(1).cumsum(2), [1, 0, 1, 0])

    def best(self, template: Tensor, scales: Sequence[float] = SCALES) -> list[Match]:
        """Each image's best match for a piece of `detail`."""
        found = []
        for scale in scales:
            sized = resized(template.to(self._sums), *(scale * x for x in template.shape[1:]))
            height, width = sized.shape[1:]
            if height <= self._extent[0] and width <= self._extent[1]:
                scores = self._scores(sized)
                score, place = scores.flatten(1).max(1)
                left, top = place % scores.shape[2] - MARGIN, place // scores.shape[2] - MARGIN
                corners = torch.stack([left, top, left + width, top + height], 1) * self._factor
                found.append(zip(score.tolist(), map(tuple, corners.tolist()), strict=True))
        return [Match(*max(each)) for each in zip(*found, strict=True)]

    def _scores(self, template: Tensor) -> Tensor:
        (height, width), sums = template.shape[1:], self._sums
        spectrum = torch.fft.rfft2(template, self._fast).conj()
        product = self._spectra[:, 0] * spectrum[0]
        for channel in range(1, len(spectrum)):
            product.addcmul_(self._spectra[:, channel], spectrum[channel])
        rows = sums[:, height:] - sums[:, :-height]
        energy = rows[..., width:] - rows[..., :-width]
        overlap = torch.fft.irfft2(product, self._fast)[:, : energy.shape[1], : energy.shape[2]]
        own = template.square().sum() + 1e-12
        return (overlap / (energy.clamp(min=LEAST_ENERGY * own) * own).sqrt()).nan_to_num(0)
