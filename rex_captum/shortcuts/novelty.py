"""Tells a thing that was put into a class's images from a part of their own subject."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

MOST_CELLS = 4096  # of other images, to compare with
SAME_OBJECT = 0.2  # the cosine with a region, about the image's mean, of a cell of its object


class Regions:
    """One region of each of some feature maps, (N, D, rows, columns), with its mask (N, H, W)."""

    def __init__(self, maps: Tensor, masks: Tensor) -> None:
        self._maps = maps.movedim(1, 3)
        self._inside = cells_in(masks, maps.shape[2:])
        self._cells = normalize(self._maps[self._inside], dim=1)
        self._owners = self._inside.nonzero()[:, 0]

    def extents(self) -> Tensor:
        """The share of its image that the object covers of which each is a part."""
        units = normalize(self._maps, dim=3)
        units = normalize(units - units.mean((1, 2), keepdim=True), dim=3)
        own = normalize((units * self._inside[..., None]).sum((1, 2)), dim=1)
        alike = torch.einsum("nhwd,nd->nhw", units, own) > SAME_OBJECT
        return (alike | self._inside).float().mean((1, 2))

    def likeness(self, other_maps: Tensor) -> Tensor:
        """How like each is to the nearest cells of other images."""
        others = other_maps.movedim(1, 3).flatten(0, 2)
        others = normalize(others[:: -(-len(others) // MOST_CELLS)], dim=1)
        return self._medians((self._cells @ others.T).amax(1))

    def recurrence(self, images: Sequence[int]) -> Tensor:
        """How like each is to the regions of the other `images`."""
        image = torch.tensor(images)[self._owners]
        cosines = (self._cells @ self._cells.T).masked_fill(image[:, None] == image, -1)
        return self._medians(cosines.amax(1))

    def _medians(self, values: Tensor) -> Tensor:
        return torch.stack([values[self._owners == x].median() for x in range(len(self._maps))])


def cells_in(masks: Tensor, grid: Sequence[int]) -> Tensor:
    """Those that a mask covers at least half as much as any: bool (N, rows, columns)."""
    cover = adaptive_avg_pool2d(masks.float(), (grid[0], grid[1]))
    return cover > cover.amax((1, 2), keepdim=True) / 2
