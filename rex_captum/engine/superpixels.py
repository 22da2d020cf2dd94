"""Which cell each pixel follows."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..search.grid import Grid, Region, to_region

SEARCH_CELLS = 28 * 28
SUMMARY_CELLS = 16 * 16  # a summary pays for every cell
MAX_CELLS_ALONG = 2048
MAX_CELLS = 256 * 256
_shared_grid = lru_cache(maxsize=2)(Grid)  # so that the next call finds its discs ready


def default_superpixel(spatial: Sequence[int], cells: int) -> int:
    """About so many cells, but 4 pixels a side at least where that leaves 7 cells a side."""
    side = math.prod(spatial) ** (1 / len(spatial))
    return max(round(side / cells ** (1 / len(spatial))), min(4, round(side) // 7), 1)


class Superpixels:
    """Square superpixels. The last along an axis is smaller if the side does not divide it."""

    def __init__(self, spatial: Sequence[int], side: int, device: torch.device) -> None:
        self.spatial, side = tuple(spatial), min(side, max(spatial))
        shape = [-(-length // side) for length in spatial]
        if math.prod(shape) > MAX_CELLS or max(shape) > MAX_CELLS_ALONG:
            raise ValueError(
                f"superpixel={side} cuts an image of size {self.spatial} into "
                f"{tuple(shape)} cells. The limit is {MAX_CELLS:,}, and {MAX_CELLS_ALONG:,} along "
                "an axis. Use a larger one."
            )
        self.grid = _shared_grid(tuple(shape))
        along = [np.arange(length) // side for length in spatial]
        self._along = [torch.from_numpy(cells).to(device) for cells in along]
        self._cell_of_pixel = np.ravel_multi_index(np.ix_(*along), shape)
        self._areas = np.bincount(self._cell_of_pixel.ravel(), minlength=self.grid.size)

    def cell_of_pixel(self, image: int) -> np.ndarray:
        return self._cell_of_pixel

    def areas(self, image: int) -> np.ndarray:
        """The number of pixels that follow each cell."""
        return self._areas

    def expand(self, cells: Tensor, images: Tensor) -> Tensor:
        """On the device, (batch, cells) to (batch, *spatial) for these image numbers."""
        pixels = cells.view(-1, *self.grid.shape)
        for axis in reversed(range(len(self.spatial))):  # so that the large step copies whole rows
            pixels = pixels.index_select(axis + 1, self._along[axis])
        return pixels

    def live(self, image: int) -> Region:
        return to_region(self.areas(image) > 0)

    def to_pixels(self, values: np.ndarray, image: int) -> Tensor:
        """On the host, (..., cells) to (..., *spatial)."""
        return torch.from_numpy(values.take(self.cell_of_pixel(image), axis=-1))

    def to_cells(self, values: np.ndarray, image: int) -> np.ndarray:
        """The mean of a pixel map over each cell."""
        sums = np.bincount(self.cell_of_pixel(image).ravel(), values.ravel(), self.grid.size)
        return (sums / np.maximum(self.areas(image), 1)).reshape(self.grid.shape)


class Segments(Superpixels):
    """Captum's feature_mask: each segment follows one cell, so it is kept or removed whole."""

    def __init__(self, segments: Tensor, side: int, device: torch.device) -> None:
        super().__init__(segments.shape[1:], side, device)
        self._followed = np.stack([self._follow(each) for each in segments.cpu().numpy()])
        self._followed_on_device = torch.from_numpy(self._followed).flatten(1).to(device)

    def cell_of_pixel(self, image: int) -> np.ndarray:
        return self._followed[image % len(self._followed)]

    def areas(self, image: int) -> np.ndarray:
        return np.bincount(self.cell_of_pixel(image).ravel(), minlength=self.grid.size)

    def expand(self, cells: Tensor, images: Tensor) -> Tensor:
        followed = self._followed_on_device[images % len(self._followed)]
        return cells.gather(1, followed).view(-1, *self.spatial)

    def _follow(self, segments: np.ndarray) -> np.ndarray:
        """Smallest first, each segment takes its most central cell that no other has taken."""
        ids, sizes = np.unique(segments.ravel(), return_inverse=True, return_counts=True)[1:]
        cells = self._cell_of_pixel.ravel()
        places = self.grid.coordinates[:, cells]
        centres = np.stack([np.bincount(ids, along) / sizes for along in places])
        distances = ((places - centres[:, ids]) ** 2).sum(0)
        touched = np.unique(ids * self.grid.size + cells, return_index=True)[1]
        touched = touched[np.lexsort((distances[touched], ids[touched]))]
        choices = np.split(cells[touched], np.flatnonzero(np.diff(ids[touched])) + 1)
        followed, taken = np.empty_like(sizes), np.zeros(self.grid.size, bool)
        for segment in np.argsort(sizes, kind="stable"):
            followed[segment] = choices[segment][taken[choices[segment]].argmin()]
            taken[followed[segment]] = True
        return followed[ids].reshape(self.spatial)


class Features(Segments):
    """Each segment is a cell of its own, in a row: a summary needs them all, and no geometry."""

    def __init__(self, segments: Tensor, device: torch.device) -> None:
        super().__init__(segments, max(segments.shape[1:]), device)
        self.grid = Grid((int(self._followed.max()) + 1,))

    def _follow(self, segments: np.ndarray) -> np.ndarray:
        return np.unique(segments, return_inverse=True)[1].reshape(self.spatial)


def for_search(images: Tensor, segments: Tensor | None, side: int | None) -> Superpixels:
    side = side or default_superpixel(images.shape[2:], SEARCH_CELLS)
    if segments is None:
        return Superpixels(images.shape[2:], side, images.device)
    return Segments(segments, side, images.device)


def for_summary(images: Tensor, segments: Tensor | None, side: int | None) -> Superpixels:
    if segments is None:
        return for_search(images, None, side or default_superpixel(images.shape[2:], SUMMARY_CELLS))
    return Features(segments, images.device)
