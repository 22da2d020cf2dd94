"""Finds where a small picture recurs, by normalised correlation of fine detail."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from ..engine import resized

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
    """The mean over a square. Adding slices is several times faster than pooling on a CPU."""
    total = pad(images, [side // 2, (side - 1) // 2] * 2, mode="replicate")
    for axis in (-2, -1):
        padded, length = total, images.shape[axis]
        total = padded.narrow(axis, 0, length).clone()
        for start in range(1, side):
            total += padded.narrow(axis, start, length)
    return total.div_(side * side)


def box_of(mask: Tensor) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, around all of a mask that is not empty."""
    (top, left), (bottom, right) = (each.tolist() for each in mask.nonzero().aminmax(dim=0))
    return left, top, right + 1, bottom + 1


def connected(seeds: Tensor, allowed: Tensor, reach: int) -> tuple[slice, slice]:
    """The box around all that is allowed and can be reached from the seeds, in steps of `reach`."""
    region, before = seeds[None], None
    while before is None or not torch.equal(region, before):
        region, before = allowed & (max_pool2d(region.float(), 2 * reach + 1, 1, reach) > 0), region
    left, top, right, bottom = box_of(region[0])
    return slice(top, bottom), slice(left, right)


class Scanner:
    """Holds a batch's spectra, for any number of templates."""

    def __init__(self, images: Tensor) -> None:
        self._factor = shrinkage(images.shape)
        fine = pad(detail(images).nan_to_num_(0, 0, 0), [MARGIN] * 4)
        self._extent = fine.shape[-2:]
        self._fast = [-(-length // 16) * 16 for length in self._extent]
        self._last: tuple[tuple[int, int], Tensor] | None = None
        self._spectra = torch.fft.rfft2(fine, self._fast)
        self._sums = pad(fine.square().sum(1).cumsum(1).cumsum(2), [1, 0, 1, 0])

    def best(
        self, templates: Sequence[Tensor], scales: Sequence[float] = SCALES
    ) -> list[list[Match]]:
        """For each image, its best match for each piece of `detail`."""
        found = torch.stack([self._best(each.to(self._sums), scales) for each in templates], 1)
        return [[Match(x, tuple(map(int, box))) for x, *box in row] for row in found.tolist()]  # type: ignore[arg-type]

    def _best(self, template: Tensor, scales: Sequence[float]) -> Tensor:
        """Each image's score and box. They stay on the device, so that it is not waited for."""
        found = []
        for scale in scales:
            sized = resized(template, [scale * x for x in template.shape[1:]])
            height, width = sized.shape[1:]
            if height <= self._extent[0] and width <= self._extent[1]:
                scores = self._scores(sized)
                score, row = scores.amax(2).max(1)  # in two steps, as a search for a place is slow
                column = scores.take_along_dim(row[:, None, None], 1)[:, 0].argmax(1)
                left, top = column - MARGIN, row - MARGIN
                corners = torch.stack([left, top, left + width, top + height], 1) * self._factor
                found.append(torch.cat([score[:, None], corners], 1))
        return (every := torch.stack(found)).take_along_dim(every[..., :1].argmax(0, True), 0)[0]

    def _scores(self, template: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(template, self._fast).conj()
        product = self._spectra[:, 0] * spectrum[0]
        for channel in range(1, len(spectrum)):
            product.addcmul_(self._spectra[:, channel], spectrum[channel])
        inverse = self._inverse_norms(*template.shape[1:])
        overlap = torch.fft.irfft2(product, self._fast)[:, : inverse.shape[1], : inverse.shape[2]]
        own = template.square().sum() + 1e-12
        return inverse.clamp(max=(LEAST_ENERGY * own) ** -0.5).mul_(overlap).mul_(own**-0.5)

    def _inverse_norms(self, height: int, width: int) -> Tensor:
        """Of every window of this size. The last size is kept, since suspects share one."""
        if self._last is None or self._last[0] != (height, width):
            rows = self._sums[:, height:] - self._sums[:, :-height]
            energy = rows[..., width:] - rows[..., :-width]
            self._last = (height, width), energy.clamp_(min=1e-12).rsqrt_()
        return self._last[1]
