"""DRAIN: shrink a region that passes. It moves only to regions that have passed themselves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import or_

from .grid import Direction, Region, cells_of
from .judge import Judge, Search

# Unless the smallest masks are asked for, a drain keeps up to this much slack, in logits. It also
# leaves a small find with little slack alone: what more that could lose is mostly noise.
KEPT_SLACK = 0.5
LITTLE_SLACK = 1.6
SMALL_SHARE = 0.05
SPENT_SHARE = 0.4  # counts as small once the allowance is spent
# A large find is sturdy anyway, and hard to read, so it is drained thoroughly.
LARGE_SHARE = 0.3
# The first slab peeled from a side is the region's width over this.
FIRST_SLAB = 3
# A delicate find between this share and a large one's gains too little from its thinnest slabs.
MIDDLING_SHARE = 0.07
# A large find is not peeled by slabs under this share of it.
THINNEST_SLAB = 0.12
# A cut leaves pieces, which are harder to read, so its slab may move the slack by this share only.
IDLE_CHANGE = 0.2
# The donor that comes nearest changes as a region shrinks, so at least these see its last form.
FINAL_DONORS = 3


@dataclass
class Find:
    """A region that has passed. Drains update it in place, so it outlives a spent budget.

    Attributes:
        earlier: The regions that it has been drained from, with their slacks.
    """

    region: Region
    slack: float
    earlier: list[tuple[Region, float]] = field(default_factory=list)

    def shrink_to(self, region: Region, slack: float) -> None:
        self.earlier.append((self.region, self.slack))
        self.region, self.slack = region, slack


def drain(judge: Judge, find: Find, thorough: bool) -> Search[None]:
    """Only the nearest donor watches each step, so the others have their say at the end."""
    yield from _drain_piece(judge, find, find.region, thorough)
    yield from back_out_of_luck(judge, find)


def back_out_of_luck(judge: Judge, find: Find) -> Search[None]:
    while find.earlier and (yield from judge.is_luck(find.region, fewest=FINAL_DONORS)):
        find.region, find.slack = find.earlier.pop()


def _drain_piece(judge: Judge, find: Find, piece: Region, thorough: bool) -> Search[None]:
    """Peel one piece of a find, then cut it apart where its middle is not needed."""
    yield from peel(judge, find, piece, judge.grid.axes, thorough)
    if not thorough and _is_done(judge, find):
        return
    if thorough or _is_large(judge, find):
        yield from peel(judge, find, piece, judge.grid.diagonals, thorough)
    worth_cutting = thorough or _is_large(judge, find) or not _is_delicate(judge, find)
    if worth_cutting and (piece := piece & find.region) and (yield from cut(judge, find, piece)):
        for smaller in judge.grid.pieces(piece & find.region):
            yield from _drain_piece(judge, find, smaller, thorough)


def _slack_to_keep(judge: Judge, find: Find) -> float:
    if _is_large(judge, find):
        return 0
    sure = judge.rule.sure
    return max(min(find.slack / 2, KEPT_SLACK), sure if find.slack >= sure else 0)


def _is_large(judge: Judge, find: Find) -> bool:
    return judge.grid.share(find.region) > LARGE_SHARE


def is_untouched(slack: float, before: float) -> bool:
    return math.isclose(slack, before, rel_tol=0.02)


def is_sharp(judge: Judge, find: Find) -> bool:
    """It has nearly all the slack of the whole image."""
    return is_untouched(find.slack, judge.rule.slack(judge.ledger.whole))


def _is_delicate(judge: Judge, find: Find) -> bool:
    return find.slack < LITTLE_SLACK and not is_sharp(judge, find)


def _is_done(judge: Judge, find: Find) -> bool:
    share = judge.grid.share(find.region)
    if judge.is_spent and not is_sharp(judge, find):
        return share <= SPENT_SHARE
    return share <= SMALL_SHARE and _is_delicate(judge, find)


def peel(
    judge: Judge, find: Find, piece: Region, directions: Sequence[Direction], thorough: bool
) -> Search[None]:
    """Take slabs off both ends of a piece, halving an end's slab whenever it proves needed."""
    thickness = {(direction, end): judge.grid.size for direction in directions for end in (0, 1)}
    while thickness and (piece := piece & find.region) and (thorough or not _is_done(judge, find)):
        spans = {direction: direction.span(piece) for direction, _ in thickness}
        slabs = []
        for direction, end in thickness:
            start, stop = spans[direction]
            depth = min(thickness[direction, end], (stop - start) // FIRST_SLAB or 1)
            thickness[direction, end] = depth
            first = stop - depth if end else start
            slabs.append(piece & direction.slab(first, first + depth))
        spare = yield from shed(judge, find, slabs, 0 if thorough else _slack_to_keep(judge, find))
        for (side, depth), slab, is_spare in zip(
            list(thickness.items()), slabs, spare, strict=True
        ):
            if is_spare:
                continue
            if depth > 1 and (thorough or _is_worth_halving(judge, find, slab, depth)):
                thickness[side] = depth // 2
            else:
                del thickness[side]


def _is_worth_halving(judge: Judge, find: Find, slab: Region, depth: int) -> bool:
    """Whether a thinner slab would gain enough, now that this one has proved needed."""
    if _is_large(judge, find):
        thinner = slab.bit_count() * (depth // 2) / depth
        return thinner >= THINNEST_SLAB * find.region.bit_count() or is_sharp(judge, find)
    is_middling = judge.grid.share(find.region) > MIDDLING_SHARE
    return depth > 2 or not (is_middling and _is_delicate(judge, find))


def cut(judge: Judge, find: Find, piece: Region) -> Search[bool]:
    """Take a slab out of the middle of a long piece, which peeling cannot reach."""
    grid, slabs = judge.grid, []
    for axis, side in zip(grid.axes, grid.shape, strict=True):
        start, stop = axis.span(piece)
        length = stop - start
        if length >= max(3, side // 4):
            depth = length // 5 or 1
            for place in (0.5, 0.25, 0.75) if length > side // 2 else (0.5,):
                first = start + round(place * (length - depth))
                slabs.append(piece & axis.slab(first, first + depth))
    slacks = yield from judge.ask(*[find.region & ~slab for slab in slabs])
    idle = [
        slab
        for slab, slack in zip(slabs, slacks, strict=True)
        if abs(slack - find.slack) <= IDLE_CHANGE * find.slack
    ]
    return any((yield from shed(judge, find, list(filter(None, idle)), 0)))


def shed(judge: Judge, find: Find, slabs: Sequence[Region], needed: float) -> Search[list[bool]]:
    """Remove the slabs that cost least, as many as pass together. Returns which could go alone."""
    region, before = find.region, find.slack
    slacks = yield from judge.ask(*[region & ~slab for slab in slabs])
    spare = sorted(
        [(slack, slab) for slack, slab in zip(slacks, slabs, strict=True) if slack >= needed],
        reverse=True,
    )
    # Try as many as would pass if their costs added up, and half as many.
    costs = accumulate([before - slack for slack, _ in spare])
    affordable = sum([before - cost >= needed for cost in costs])
    gone = list(accumulate([slab for _, slab in spare], or_, initial=0))
    smaller = [region & ~gone[count] for count in (affordable, -(-affordable // 2)) if count > 1]
    together = zip((yield from judge.ask(*smaller)), smaller, strict=True)
    # Donors are asked only about the region that would be taken.
    for slack, candidate in [*together, *[(slack, region & ~slab) for slack, slab in spare]]:
        if slack >= needed and not (yield from judge.is_luck(candidate, miss=0)):
            find.shrink_to(candidate, slack)
            break
        spare = [each for each in spare if region & ~each[1] != candidate]
    return [pair in spare for pair in zip(slacks, slabs, strict=True)]


def minimise(judge: Judge, find: Find) -> Search[None]:
    """Drop cells until no single one can go."""
    before = None
    while find.region != before:
        before = find.region
        cells = list(cells_of(before & judge.live))
        while cells:
            spare = yield from shed(judge, find, cells, 0)
            cells = [c for c, gone in zip(cells, spare, strict=True) if gone and c & find.region]
    yield from back_out_of_luck(judge, find)
