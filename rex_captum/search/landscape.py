"""What all of an image's readings tell of its cells, at no further pass."""

from collections.abc import Sequence

import numpy as np

from .grid import Region, mean_under_light
from .judge import Ledger

# Small regions tell what is enough. Each one's rise in log-odds is shared out over a power of its
# size. Larger ones tell what is needed, through a regression that expects near cells to be alike.
SMALL_SHARE, SIZE_POWER = 0.35, 0.75
FITTED_IN_RANKING, FITTED_IN_SEARCH = 0.3, 0.08  # the least share of a region in that regression
ALIKE_RADIUS, RIDGE = 1.5, 0.3
MOST_FITTED = 200
LARGEST_RISE = 50
# Beside the small regions' credit:
NEEDED_WEIGHT, EXPLANATION_WEIGHT = 0.7, 0.4
UNNEEDED_WEIGHT = 0.2  # what is left of a cell's responsibility if nothing else speaks for it


def weighted_by_need(ledger: Ledger, ranking: np.ndarray) -> np.ndarray:
    """This evens out the chance in a ranking's few partitions."""
    needed = _needed(ledger, FITTED_IN_RANKING).clip(0).reshape(ranking.shape)
    return _peaking(ranking * (needed + UNNEEDED_WEIGHT))


def learnt_landscape(ledger: Ledger, found: Sequence[Region]) -> np.ndarray:
    """From the ranking's readings and the search's alike, with its peak at 1."""
    grid = ledger.grid
    live = grid.to_array([ledger.live])[0]

    def smooth(values: np.ndarray, radius: float) -> np.ndarray:
        means = mean_under_light(values.reshape(1, *grid.shape).astype(float), radius)[0]
        return _peaking((means - means[live].min()) * live)

    cells, odds = _read_between(ledger, 0, SMALL_SHARE)
    rises = (odds - ledger.blank.odds).clip(0, LARGEST_RISE).astype("f4")
    enough = rises / cells.sum(1) ** SIZE_POWER @ cells / (cells.sum(0) + 1)
    landscape = (
        smooth(enough, 1)
        + NEEDED_WEIGHT * _needed(ledger, FITTED_IN_SEARCH)
        + EXPLANATION_WEIGHT * smooth(grid.to_array(found).max(0, initial=0), 2)
    )
    return _peaking((landscape - landscape[live].min()) * live).reshape(grid.shape)


def _needed(ledger: Ledger, least_share: float) -> np.ndarray:
    """Up to 1, and below 0 for a cell that speaks against the target."""
    grid = ledger.grid
    kept, odds = (each[:MOST_FITTED] for each in _read_between(ledger, least_share, 1))
    if not len(kept):
        return np.zeros(grid.size)
    removed = grid.to_array([ledger.live]) - kept
    spread = mean_under_light(removed.reshape(-1, *grid.shape), ALIKE_RADIUS)
    likeness = spread @ removed.T + RIDGE * np.diag(1 + removed.sum(1))
    falls = (ledger.whole.odds - odds).clip(-LARGEST_RISE, LARGEST_RISE)
    weights = np.linalg.solve(likeness, falls) @ spread
    return _peaking(weights).clip(-1) if weights.max() > 0 else np.zeros(grid.size)


def _read_between(ledger: Ledger, least: float, most: float) -> tuple[np.ndarray, np.ndarray]:
    """The cells and the log-odds of the regions whose share of the image is within these."""
    readings, size = ledger.own_readings(), ledger.live.bit_count()
    regions = [each for each in readings if least * size < each.bit_count() < most * size]
    return ledger.grid.to_array(regions).astype("f4"), np.array([readings[x].odds for x in regions])


def _peaking(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)
