"""Starts from the explanations of an earlier model: those that still pass, or do once grown."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from .drain import Find, drain
from .grid import Region
from .judge import Judge
from .rounds import Search, together

WORTH_MENDING = 1.5  # by how many logits a region may fail


def resume(judge: Judge, earlier: Sequence[Region], finds: list[Find]) -> Search[None]:
    """Adds disjoint finds, each verified on this model."""
    slacks = yield from judge.ask(*earlier)
    taken = reduce(or_, earlier, 0)
    tried = [
        region | judge.grid.grow(region) & ~taken if -WORTH_MENDING < slack < 0 else region
        for region, slack in zip(earlier, slacks, strict=True)
    ]
    slacks = yield from judge.ask(*tried)
    passed = [Find(x, slack) for x, slack in zip(tried, slacks, strict=True) if slack >= 0]
    lucky = yield from together(judge.is_luck(each.region) for each in passed)
    for find, is_luck in zip(passed, lucky, strict=True):
        if not (is_luck or any(find.region & each.region for each in finds)):
            finds.append(find)
    yield from together(drain(judge, each, False) for each in finds)
