"""The geometry of atomic superpixels, called cells.

A region is a set of cells held in an int, one bit a cell in row-major order. Union, difference
and hashing then cost a fraction of a microsecond, which keeps the host ahead of a fast model.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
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
        # As the level rises, the part below it grows as an int too: from 0 to the whole region.
        start = bisect_left(self.below, 1, key=region.__and__) - 1
        stop = bisect_left(self.below, region, start, key=region.__and__)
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
        self._strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.disc = lru_cache(maxsize=8192)(self._disc)
        self.radius = lru_cache(self._radius)

    @cached_property
    def axes(self) -> list[Direction]:
        return [Direction(along) for along in self.coordinates]

    @cached_property
    def diagonals(self) -> list[Direction]:
        pairs = combinations(self.coordinates, 2)
        return [Direction(first + sign * second) for first, second in pairs for sign in (1, -1)]

    @cached_property
    def directions(self) -> list[Direction]:
        return self.axes + self.diagonals

    @cached_property
    def _squares(self) -> np.ndarray:
        """Squared distances from the middle of a grid twice the size: a disc is a window on it."""
        return np.sum(np.square(np.mgrid[tuple(slice(-side, side) for side in self.shape)]), 0)

    @cached_property
    def _moves(self) -> list[tuple[Region, Region, int]]:
        return [
            (axis.below[-2], self.whole ^ axis.below[1], stride)
            for axis, stride in zip(self.axes, self._strides, strict=True)
        ]

    def _disc(self, centre: int, radius: float) -> Region:
        """The cells within `radius` of the cell numbered `centre`."""
        window = [
            slice(side - (place := centre // stride % side), 2 * side - place)
            for side, stride in zip(self.shape, self._strides, strict=True)
        ]
        return to_region(self._squares[tuple(window)] <= radius * radius)

    def _radius(self, share: float) -> float:
        """The radius of a disc that covers about this share of the grid."""
        squares = np.sort(((self.coordinates.T - self.coordinates[:, self.middle]) ** 2).sum(1))
        return math.sqrt(squares[min(int(share * self.size), self.size - 1)] + 0.1)

    def neighbours(self, cell: int, distance: int) -> list[int]:
        """The cells that lie `distance` away along each axis."""
        return [
            cell + step * stride
            for side, stride in zip(self.shape, self._strides, strict=True)
            for step in (distance, -distance)
            if 0 <= cell // stride % side + step < side
        ]

    def wraps(self, region: Region, other: Region) -> bool:
        """Whether most of `other` is inside the region's outline: people see one place, not two."""
        return bool(region) and 2 * (self.hull(region) & other).bit_count() > other.bit_count()

    def sides_of(self, region: Region) -> list[Region]:
        """The halves of the grid that meet in the middle of a region, axes first."""
        sides = []
        for direction in self.directions:
            middle = sum(direction.span(region)) / 2
            sides += [direction.below[math.floor(middle)], ~direction.below[math.ceil(middle)]]
        return sides

    def share(self, region: Region) -> float:
        return region.bit_count() / self.size

    def grow(self, region: Region) -> Region:
        """The region and all cells that touch it, corners included."""
        for not_last, not_first, stride in self._moves:
            region |= (region & not_last) << stride | (region & not_first) >> stride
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


def mean_under_light(maps: np.ndarray, radius: float) -> np.ndarray:
    """For each of a stack of maps, a soft-edged mean around every cell: (maps, cells)."""
    first_axis_last = (0, *range(2, maps.ndim), 1)
    for _ in range(maps.ndim - 1):
        maps = maps.transpose(first_axis_last) @ _gaussian(maps.shape[1], radius / 2)
    return maps.reshape(len(maps), -1)


@lru_cache
def _gaussian(length: int, width: float) -> np.ndarray:
    offsets = np.arange(length) - np.arange(length)[:, None]
    weights = np.exp(-0.5 * np.minimum((offsets / width) ** 2, 100))
    return weights / weights[length // 2].sum()
