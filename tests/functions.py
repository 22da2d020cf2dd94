"""Runs searches against Python functions in place of a model."""

from rex_captum.search.judge import Judge, Ledger
from rex_captum.search.rule import Reading, Rule
from rex_captum.search.scheduler import schedule


def solve(grid, slack, search, **luck):
    """The search's result and the ledger. `slack` gives a number for a region, or a bool."""

    def read(region):
        value = slack(region)
        return Reading(*[2.0 * value - 1 if isinstance(value, bool) else value] * 2)

    ledger = Ledger(grid, grid.whole, read(grid.whole), read(0))
    judge = Judge(ledger, Rule(lead=0), **luck)
    ((_, _, result),) = schedule([(0, (ledger, search(judge)))], Device(read), 1)
    return result, ledger


class Device:
    """Takes so many questions a call, and so many calls at once. It notes what happens when."""

    def __init__(self, read, batch=10**6, calls=1):
        self.read, self.batch, self.calls, self.events = read, batch, calls, []

    def room(self, waiting, running):
        return min(waiting, self.batch) if running < self.calls else 0

    def submit(self, questions):
        self.events.append("start")
        return lambda: self.events.append("end") or [self.read(each) for _, each in questions]


def box(grid, *corner, side):
    region = grid.whole
    for axis, start in zip(grid.axes, corner, strict=True):
        region &= axis.slab(start, start + side)
    return region


def holds_any(*patches):
    return lambda region: any(region & patch == patch for patch in patches)
