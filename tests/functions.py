"""Runs searches against Python functions in place of a model."""

from rex_captum.search.judge import Judge, Ledger
from rex_captum.search.rule import Reading, Rule
from rex_captum.search.scheduler import schedule


def solve(grid, slack, search):
    """The search's result and the ledger. `slack` gives a number for a region, or a bool."""

    def read(questions):
        values = [slack(region) for _, region in questions]
        return [Reading(*[2.0 * v - 1 if isinstance(v, bool) else v] * 2) for v in values]

    ledger = Ledger(grid, grid.whole, *read([(0, grid.whole), (0, 0)]))
    ((_, _, result),) = schedule([(ledger, search(Judge(ledger, Rule(lead=0))))], read, 1)
    return result, ledger


def box(grid, *corner, side):
    region = grid.whole
    for axis, start in zip(grid.axes, corner, strict=True):
        region &= axis.slab(start, start + side)
    return region


def holds_any(*patches):
    return lambda region: any(region & patch == patch for patch in patches)
