"""EXTRACT (Algorithm 3): choose explanations that differ enough."""

from collections.abc import Iterable

import numpy as np

from .grid import Grid, Region


def without_fragments(grid: Grid, regions: Iterable[Region]) -> list[Region]:
    """Drops a region that lies mostly along the edge of a smaller one: it is the same place."""
    kept: list[Region] = []
    edges: list[Region] = []
    for region in sorted(regions, key=int.bit_count):
        if all(2 * (region & edge).bit_count() <= region.bit_count() for edge in edges):
            kept.append(region)
            edges.append(grid.grow(region) ^ region)
    return kept


def extract(cells: np.ndarray, areas: np.ndarray, max_overlap: float) -> list[int]:
    """The rows of `cells` to keep, smallest first, with no Dice overlap above `max_overlap`.

    Args:
        cells: One explanation a row, as bools.
        areas: The number of pixels in each cell.
    """
    shared = (cells * areas) @ cells.T
    sizes = shared.diagonal()
    dice = 2 * shared / (sizes + sizes[:, None])
    excess = np.where(dice > max_overlap, dice, 0)
    np.fill_diagonal(excess, 0)
    smallest_first = np.argsort(sizes, kind="stable").tolist()
    kept = smallest_first.copy()
    while (overlap := excess[:, kept].sum(1))[kept].any():
        kept.remove(max(reversed(kept), key=overlap.__getitem__))
    # One that was dropped for another that went later may fit after all.
    for row in smallest_first:
        if row not in kept and not excess[row, kept].any():
            kept.append(row)
    return [row for row in smallest_first if row in kept]
