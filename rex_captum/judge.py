"""What a search sees of the model: verdicts on regions of one image.

A search is a generator. It calls `yield from judge.ask(...)`, which pauses it until the scheduler
has run the model on the questions of all searches.
"""

import math
from collections.abc import Generator, Iterable
from typing import TypeAlias, TypeVar

from .grid import Grid, Region
from .rule import Reading, Rule

T = TypeVar("T")
Search: TypeAlias = Generator[None, None, T]


class OutOfPasses(Exception):
    """The question would take the image past its limit. A search keeps what it has verified."""


class Judge:
    """Holds one image's readings, open questions and count of passes."""

    def __init__(self, grid: Grid, live: Region, whole: Reading, blank: Reading) -> None:
        self.grid = grid
        self.live = live  # the cells that govern any pixel
        self.whole, self.blank = whole, blank
        self.readings: dict[Region, Reading] = {live: whole, 0: blank}
        self.pending: dict[Region, None] = {}  # an ordered set
        self.rule = Rule()
        self.limit: float = math.inf
        self.ran_out = False
        self.spent = 0  # passes that went into a ranking made elsewhere

    @property
    def passes(self) -> int:
        return self.spent + len(self.readings) + len(self.pending)

    def read(self, *regions: Region) -> Search[list[Reading]]:
        """The model's reading of the image with only each region kept."""
        asked = [region & self.live for region in regions]
        unread = [region for region in asked if region not in self.readings]
        if unread:
            new = dict.fromkeys([region for region in unread if region not in self.pending])
            if self.passes + len(new) > self.limit:
                self.ran_out = True
                raise OutOfPasses
            self.pending.update(new)
            yield
        return [self.readings[region] for region in asked]

    def ask(self, *regions: Region) -> Search[list[float]]:
        """Each region's slack under the rule, in logits. It passes if that is 0 or more."""
        readings = yield from self.read(*regions)
        slacks = [self.rule.slack(reading) for reading in readings]
        if not self.rule.contrastive:
            return slacks
        enough = [region for region, slack in zip(regions, slacks, strict=True) if slack >= 0]
        yield from self.read(*[~region for region in enough])
        return [self.known_slack(region) for region in regions]

    def known_slack(self, region: Region) -> float:
        """The slack by the readings at hand. What is unread does not pass."""
        reading = self.readings.get(region & self.live)
        slack = -math.inf if reading is None else self.rule.slack(reading)
        if slack < 0 or not self.rule.contrastive:
            return slack
        rest = self.readings.get(self.live & ~region)
        return -math.inf if rest is None else min(slack, -rest.lead - self.rule.lead)

    def answer(self, readings: Iterable[Reading]) -> None:
        """Take a reading for each pending region, in order."""
        self.readings.update(zip(self.pending, readings, strict=False))
        self.pending.clear()


def together(searches: Iterable[Search[T]]) -> Search[list[T]]:
    """Run searches side by side, so that their questions share rounds.

    Given a list, it also takes on the searches that are appended while it runs.
    """
    searches = searches if isinstance(searches, list) else list(searches)
    results: dict[int, T] = {}
    while True:
        for index, search in enumerate(searches):
            if index not in results:
                try:
                    next(search)
                except StopIteration as finished:
                    results[index] = finished.value
        if len(results) == len(searches):
            return [results[index] for index in range(len(searches))]
        yield
