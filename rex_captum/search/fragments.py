"""Tidies an image's finds: joins the fragments of one thing, and drops those that it overrules."""

from functools import reduce
from itertools import accumulate, combinations
from operator import and_, or_

from .drain import Find
from .grid import Grid, Region
from .judge import Judge
from .rounds import Search

FRAGMENT_SHARE = 0.025
WIDEST_GAP = 2  # in cells
# What lies between fragments is evidence too, and between separate things it is not. It must move
# the log-odds by this share of what the weaker fragment does.
BETWEEN_SHARE = 0.15
SMALL_SHARE = 0.1


def join_fragments(judge: Judge, finds: list[Find]) -> Search[None]:
    """Replaces each group of small, close finds by their union, or else by the best of them."""
    grid = judge.grid
    small = [find for find in finds if find.region.bit_count() <= FRAGMENT_SHARE * grid.size]
    large = reduce(or_, [find.region for find in finds if find not in small], 0)
    close = [
        (one, other, between)
        for one, other in combinations(small, 2)
        if (
            between := _between(grid, one.region, other.region)
            & ~(large | one.region | other.region)
        )
    ]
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
    small = [find for find in finds if find.region.bit_count() < SMALL_SHARE * grid.size]
    if len(finds) > 1 and judge.ledger.whole.lead >= 0:
        others = sum(find.region for find in finds)
        around = [grid.grow(find.region) & ~others | find.region for find in small]
        readings = yield from judge.read(*[~each for each in around])
        needed = [find for find, rest in zip(small, readings, strict=True) if rest.lead < 0]
        finds[:] = needed or finds
