"""Adds what a search has learnt to the ranking's landscape, at no further pass."""

from collections.abc import Sequence

import numpy as np

from .floodlight import mean_under_light
from .grid import Region
from .judge import Ledger

# Small regions tell what is enough. Each one's rise in log-odds is shared out over a power of its
# size. Large ones tell what is needed, through a ridge regression.
SMALL_SHARE, LARGE_SHARE = 0.35, 0.2
SIZE_POWER = 0.75
CONTRAST = 1.5
RIDGE = 0.04
MOST_FITTED = 200
LARGEST_RISE = 50
# Beside the small regions' credit:
NEEDED_WEIGHT = 0.5
RANKING_WEIGHT = 0.45
EXPLANATION_WEIGHT = 0.25


def learnt_landscape(ledger: Ledger, ranking: np.ndarray, found: Sequence[Region]) -> np.ndarray:
    """One value a cell, with its peak at 1."""
    grid, readings = ledger.grid, ledger.own_readings()
    live = grid.to_array([ledger.live])[0]

    def between(least: float, most: float, count: int | None = None) -> tuple[np.ndarray, ...]:
        least, most = least * live.sum(), most * live.sum()
        regions = [each for each in readings if least < each.bit_count() < most][:count]
        rises = np.array([readings[each].odds for each in regions]) - ledger.blank.odds
        return grid.to_array(regions).astype("f4"), rises.clip(0, LARGEST_RISE).astype("f4")

    def smooth(values: np.ndarray, radius: float) -> np.ndarray:
        means = mean_under_light(values.reshape(1, *grid.shape).astype(float), radius)[0]
        means = (means - means[live].min()) * live
        return means / (means.max() or 1)

    cells, rises = between(0, SMALL_SHARE)
    enough = rises / cells.sum(1) ** SIZE_POWER @ cells / (cells.sum(0) + 1)
    cells, rises = between(LARGE_SHARE, 1, MOST_FITTED)
    needed = (
        np.linalg.solve(cells @ cells.T + RIDGE * grid.size * np.eye(len(cells)), rises) @ cells
    )
    landscape = (
        smooth(enough, 1) ** CONTRAST
        + NEEDED_WEIGHT * smooth(needed.clip(0), 2)
        + RANKING_WEIGHT * smooth(ranking, 2)
        + EXPLANATION_WEIGHT * smooth(grid.to_array(found).max(0, initial=0), 2)
    )
    return (landscape / (landscape.max() or 1)).reshape(grid.shape)
