"""Starts from the explanations of an earlier model: those that still pass, or do once grown."""

from collections.abc import Sequence

from .drain import Find, drain
from .grid import Region
from .judge import Judge
from .rounds import Search, together

WORTH_MENDING = 1.5  # by how many logits a region may fail


def resume(judge: Judge, earlier: Sequence[Region], finds: list[Find]) -> Search[None]:
    """Adds disjoint finds, each verified on this model."""
    slacks = yield from judge.ask(*earlier)
    taken = 0
    for region in earlier:
        taken |= region
    tried = [
        region | judge.grid.grow(region) & ~taken if -WORTH_MENDING < slack < 0 else region
        for region, slack in zip(earlier, slacks, strict=True)
    ]
    passed = [
        Find(*x) for x in zip(tried, (yield from judge.ask(*tried)), strict=True) if x[1] >= 0
    ]
    for find, is_luck in zip(
        passed, (yield from together(judge.is_luck(each.region) for each in passed)), strict=True
    ):
        if not (is_luck or any(find.region & each.region for each in finds)):
            finds.append(find)
    yield from together(drain(judge, each, False) for each in finds)
