"""The geometry of atomic superpixels, called cells.

A region is a set of cells held in an int, one bit a cell in row-major order. Union, difference
and hashing then cost a fraction of a microsecond, which keeps the host ahead of a fast model.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

import numpy as np

Region: TypeAlias = int


class Direction:
    """Slices regions across one axis or diagonal of the grid."""

    def __init__(self, heights: np.ndarray) -> None:
        heights = heights - heights.min()
        self.below = [to_region(heights < level) for level in range(heights.max() + 2)]

    def span(self, region: Region) -> tuple[int, int]:
        """The lowest level that a non-empty region touches, and one past the highest."""
        start = bisect_left(self.below, True, key=lambda below: (region & below) != 0) - 1
        stop = bisect_left(self.below, True, start, key=lambda below: (region & below) == region)
        return start, stop

    def slab(self, start: int, stop: int) -> Region:
        return self.below[stop] ^ self.below[start]


class Grid:
    """Cells in any number of dimensions."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.size = math.prod(shape)
        self.whole: Region = (1 << self.size) - 1
        self.middle = int(np.ravel_multi_index([side // 2 for side in shape], shape))
        self.coordinates = np.indices(self.shape).reshape(len(shape), -1)
        self.axes = [Direction(along) for along in self.coordinates]
        self.diagonals = [
            Direction(first + sign * second)
            for first, second in combinations(self.coordinates, 2)
            for sign in (1, -1)
        ]
        self.directions = self.axes + self.diagonals
        self._strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.disc = lru_cache(maxsize=8192)(self._disc)
        self.radius = lru_cache(self._radius)

    def _disc(self, centre: int, radius: float) -> Region:
        """The cells within `radius` of the cell numbered `centre`."""
        offsets = self.coordinates - self.coordinates[:, centre, None]
        return to_region((offsets * offsets).sum(0) <= radius**2)

    def _radius(self, share: float) -> float:
        """The radius of a disc that covers about this share of the grid."""
        offsets = self.coordinates - self.coordinates[:, self.middle, None]
        squares = np.sort((offsets * offsets).sum(0))
        return math.sqrt(squares[min(int(share * self.size), self.size - 1)] + 0.1)

    def neighbours(self, cell: int, distance: int) -> list[int]:
        """The cells that lie `distance` away along each axis."""
        return [
            cell + step * stride
            for side, stride in zip(self.shape, self._strides, strict=True)
            for step in (distance, -distance)
            if 0 <= cell // stride % side + step < side
        ]

    def shifts(self, region: Region) -> list[Region]:
        """The region moved by one cell, both ways along each axis."""
        return [
            moved
            for axis, stride in zip(self.axes, self._strides, strict=True)
            for moved in ((region & axis.below[-2]) << stride, (region & ~axis.below[1]) >> stride)
        ]

    def grow(self, region: Region) -> Region:
        """The region and all cells that touch it, corners included."""
        for axis, stride in zip(self.axes, self._strides, strict=True):
            region |= (region & axis.below[-2]) << stride | (region & ~axis.below[1]) >> stride
        return region

    def pieces(self, region: Region) -> list[Region]:
        """The connected components of a region."""
        pieces = []
        while region:
            piece = region & -region
            while (grown := self.grow(piece) & region) != piece:
                piece = grown
            pieces.append(piece)
            region ^= piece
        return pieces

    def hull(self, region: Region) -> Region:
        """The smallest octagon around a non-empty region."""
        hull = self.whole
        for direction in self.directions:
            hull &= direction.slab(*direction.span(region))
        return hull

    def to_array(self, regions: Sequence[Region]) -> np.ndarray:
        """Regions as a bool array of shape (len(regions), cells)."""
        width = -(-self.size // 8)
        packed = np.frombuffer(b"".join([r.to_bytes(width, "little") for r in regions]), np.uint8)
        bits = np.unpackbits(packed.reshape(-1, width), axis=1, count=self.size, bitorder="little")
        return bits.view(bool)


def to_region(cells: np.ndarray) -> Region:
    """The region of a bool array with one entry a cell."""
    return int.from_bytes(np.packbits(cells, bitorder="little").tobytes(), "little")


def cells_of(region: Region) -> Iterator[Region]:
    """Each cell of a region, as a region of its own."""
    while region:
        cell = region & -region
        yield cell
        region ^= cell
