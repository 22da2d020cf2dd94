"""FLOODLIGHT (Algorithm 2): search the landscape with discs of light."""

import math
import random
from functools import lru_cache

import numpy as np

from .drain import Find
from .grid import Grid, Region
from .judge import Judge
from .rounds import Search

# The paper leaves these open. The first light covers 2% of the image, the last about 30%.
FIRST_SHARE = 0.02
GROWTH = 1.4
EXPANSIONS = 5
STEPS = 4


def floodlight(judge: Judge, landscape: np.ndarray, rng: random.Random) -> Search[Find | None]:
    """One floodlight from a random start: expand in place, then step uphill."""
    grid = judge.grid
    centre = rng.randrange(grid.size)
    height = mean_under_light(landscape[None], radii(grid)[0])[0]
    for _ in range(STEPS):
        for radius in radii(grid):
            light = grid.disc(centre, radius)
            (slack,) = yield from judge.ask(light)
            if slack >= 0:
                return Find(light, slack)
        nearby = grid.neighbours(centre, rng.randint(1, math.ceil(radii(grid)[-1])))
        centre = max(nearby, key=height.__getitem__, default=centre)
    return None


def radii(grid: Grid) -> list[float]:
    """A light's radius at each expansion. Its area doubles or so, in any number of dimensions."""
    return [grid.radius(FIRST_SHARE * GROWTH ** (2 * step)) for step in range(EXPANSIONS)]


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


def wraps(grid: Grid, region: Region, other: Region) -> bool:
    """Whether most of `other` lies inside the region's outline: people see one place, not two."""
    return bool(region) and 2 * (grid.hull(region) & other).bit_count() > other.bit_count()


@lru_cache(maxsize=1024)
def sides_of(grid: Grid, region: Region) -> tuple[Region, ...]:
    """The halves of the grid that meet in the middle of a region, axes first."""
    sides = []
    for direction in grid.directions:
        twice_middle = sum(direction.span(region))
        sides += [direction.below[twice_middle // 2], ~direction.below[(twice_middle + 1) // 2]]
    return tuple(sides)
