"""EXTRACT (Algorithm 3): choose finds that differ enough, and are not parts of one thing."""

from collections.abc import Iterable
from functools import reduce
from itertools import accumulate, combinations
from operator import and_, or_

import numpy as np

from .drain import Find
from .grid import Grid, Region
from .judge import Judge, Search

FRAGMENT_SHARE = 0.025
WIDEST_GAP = 2  # in cells
# What lies between fragments is evidence too, and between separate things it is not. It must move
# the log-odds by this share of what the weaker fragment does.
BETWEEN_SHARE = 0.15
# A find beside a fragment must keep this share of its rise in log-odds without the cells at it.
OWN_SHARE = 0.5
SMALL_SHARE = 0.1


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


def join_fragments(judge: Judge, finds: list[Find]) -> Search[None]:
    """Replaces each group of small, close finds by their union, or else by the best of them."""
    grid = judge.grid
    small = [find for find in finds if grid.share(find.region) <= FRAGMENT_SHARE]
    large = reduce(or_, [find.region for find in finds if find not in small], 0)
    close = []
    for one, other in combinations(small, 2):
        between = _between(grid, one.region, other.region) & ~(large | one.region | other.region)
        if between:
            close.append((one, other, between))
    readings = yield from judge.read(*[between for *_, between in close])
    known, blank = judge.ledger.readings, judge.ledger.blank.odds
    groups: list[Region] = []
    for (one, other, between), reading in zip(close, readings, strict=True):
        weaker = min(known[find.region & judge.live].odds for find in (one, other))
        if abs(reading.odds - blank) > BETWEEN_SHARE * (weaker - blank):
            joined = one.region | other.region
            joined |= between & grid.hull(joined)
            touched = [group for group in groups if group & joined]
            groups = [group for group in groups if not group & joined]
            groups.append(reduce(or_, touched, joined))
    for group, slack in zip(groups, (yield from judge.ask(*groups)), strict=True):
        best = max((find for find in small if find.region & group), key=lambda find: find.slack)
        finds[:] = [find for find in finds if not find.region & group]
        finds.append(Find(group, slack) if slack >= 0 else best)


def drop_slivers(judge: Judge, finds: list[Find]) -> Search[None]:
    """Drops each find that owes its class to a sliver of what a smaller one has found."""
    grid, known, blank = judge.grid, judge.ledger.readings, judge.ledger.blank.odds

    def trimmed(region: Region) -> Region:
        most = min(region.bit_count() - 1, FRAGMENT_SHARE * grid.size)
        fragments = [find.region for find in finds if find.region.bit_count() <= most]
        return region & ~grid.grow(reduce(or_, fragments, 0))

    readings = yield from judge.read(*[trimmed(find.region) for find in finds])
    finds[:] = [
        find
        for find, reading in zip(finds, readings, strict=True)
        if judge.rule.slack(reading) >= 0
        or reading.odds - blank >= OWN_SHARE * (known[find.region & judge.live].odds - blank)
    ]


def _between(grid: Grid, one: Region, other: Region) -> Region:
    """The cells on the short ways from one to the other, if the gap is narrow enough."""
    around_one, around_other = (
        list(accumulate(range(WIDEST_GAP), lambda near, _: grid.grow(near), initial=each))[1:]
        for each in (one, other)
    )
    return reduce(or_, map(and_, around_one, reversed(around_other)))


def drop_overruled(judge: Judge, finds: list[Find]) -> Search[None]:
    """If the image loses its class without one small find, the others do not give it in context.

    They are all still there, so they pass only thanks to the flat fill.
    """
    grid = judge.grid
    small = [find for find in finds if grid.share(find.region) < SMALL_SHARE]
    if len(finds) > 1 and judge.ledger.whole.lead >= 0:
        others = sum(find.region for find in finds)
        around = [grid.grow(find.region) & ~others | find.region for find in small]
        readings = yield from judge.read(*[~each for each in around])
        needed = [find for find, rest in zip(small, readings, strict=True) if rest.lead < 0]
        finds[:] = needed or finds
