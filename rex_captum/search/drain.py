"""DRAIN: shrink a region that passes. It moves only to regions that have passed themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from .grid import Direction, Region, cells_of
from .judge import Judge
from .rounds import Search

# Slack, in logits, that a drain does not spend: a mask that barely passes fails when moved a pixel.
RESERVE = 0.15
# The first slab peeled from a side is the region's width over this.
FIRST_SLAB = 4
# Corners are worth their passes on a region with this much slack, or this share of the image.
CORNER_SLACK = 0.5
CORNER_SHARE = 0.04
# A cut leaves pieces, which are harder to read, so its slab may move the slack by this share only.
IDLE_CHANGE = 0.2
SLIDES = 2


@dataclass
class Find:
    """A region that has passed. Drains update it in place, so it outlives a spent budget."""

    region: Region
    slack: float


def drain(judge: Judge, find: Find, piece: Region | None = None) -> Search[None]:
    """Peel a find, or one piece of it, then cut it apart where its middle is not needed."""
    grid = judge.grid
    piece = find.region if piece is None else piece
    yield from peel(judge, find, piece, grid.axes, RESERVE)
    if find.slack > CORNER_SLACK or find.region.bit_count() > CORNER_SHARE * grid.size:
        yield from peel(judge, find, piece, grid.diagonals, RESERVE)
    if piece & find.region and (yield from cut(judge, find, piece & find.region)):
        for smaller in grid.pieces(piece & find.region):
            yield from drain(judge, find, smaller)


def peel(
    judge: Judge, find: Find, piece: Region, directions: Sequence[Direction], reserve: float
) -> Search[None]:
    """Take slabs off both ends of a piece, halving an end's slab whenever it proves needed."""
    thickness = {(direction, end): judge.grid.size for direction in directions for end in (0, 1)}
    while thickness and (piece := piece & find.region):
        spans = {direction: direction.span(piece) for direction, _ in thickness}
        slabs = []
        for direction, end in thickness:
            start, stop = spans[direction]
            depth = min(thickness[direction, end], (stop - start) // FIRST_SLAB or 1)
            thickness[direction, end] = depth
            first = stop - depth if end else start
            slabs.append(piece & direction.slab(first, first + depth))
        spare = yield from shed(judge, find, slabs, reserve)
        thickness = {
            side: depth if is_spare else depth // 2
            for (side, depth), is_spare in zip(thickness.items(), spare, strict=True)
            if is_spare or depth > 1
        }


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


def shed(judge: Judge, find: Find, slabs: Sequence[Region], reserve: float) -> Search[list[bool]]:
    """Remove the slabs that cost least, as many as pass together. Returns which could go alone."""
    region, before, needed = find.region, find.slack, min(find.slack / 2, reserve)
    slacks = yield from judge.ask(*[region & ~slab for slab in slabs])
    spare = [(slack, slab) for slack, slab in zip(slacks, slabs, strict=True) if slack >= needed]
    if spare:
        spare.sort(reverse=True)
        find.region, find.slack = region & ~spare[0][1], spare[0][0]
        # Try as many as would pass if their costs added up, and half as many.
        costs = accumulate([before - slack for slack, _ in spare])
        affordable = sum([before - cost >= needed for cost in costs])
        left = list(accumulate([slab for _, slab in spare], _without, initial=region))
        smaller = [left[count] for count in (-(-affordable // 2), affordable) if count > 1]
        for candidate, slack in zip(smaller, (yield from judge.ask(*smaller)), strict=True):
            if slack >= needed:
                find.region, find.slack = candidate, slack
    return [slack >= needed for slack in slacks]


def tighten(judge: Judge, find: Find, room: Region) -> Search[None]:
    """Slide a drained find within `room` to where it has more slack, and spend that slack."""
    for _ in range(SLIDES):
        before = find.region
        moved = [shifted & room for shifted in judge.grid.shifts(before)]
        slack, region = max(zip((yield from judge.ask(*moved)), moved, strict=True))
        if slack > find.slack:
            find.region, find.slack = region, slack
        yield from peel(judge, find, find.region, judge.grid.directions, RESERVE / 3)
        if find.region == before:
            return


def minimise(judge: Judge, find: Find) -> Search[None]:
    """Drop cells until no single one can go."""
    before = None
    while find.region != before:
        before = find.region
        cells = list(cells_of(before & judge.live))
        while cells:
            spare = yield from shed(judge, find, cells, 0)
            cells = [c for c, gone in zip(cells, spare, strict=True) if gone and c & find.region]


def _without(region: Region, slab: Region) -> Region:
    return region & ~slab
