"""What a search sees of the model: verdicts on regions of one image.

A search is a generator. It calls `yield from judge.ask(...)`, which pauses it until the scheduler
has run the model on the questions of all searches.
"""

import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import TypeAlias, TypeVar

from .grid import Grid, Region
from .rule import Reading, Rule

# Donors are asked nearest first, and no more once one misses the class by so many logits.
CLEAR_MISS = 2.0
T = TypeVar("T")
Search: TypeAlias = Generator[None, None, T]  # it pauses until the next round


def together(searches: Iterable[Search[T]]) -> Search[list[T]]:
    """Each advances once a round. If they are a list, more may be appended while they run."""
    team = searches if isinstance(searches, list) else list(searches)
    results: dict[Search[T], T] = {}
    while True:
        for search in filterfalse(results.__contains__, team):
            try:
                next(search)
            except StopIteration as finished:
                results[search] = finished.value
        if len(results) == len(team):
            return [results[search] for search in team]
        yield


class OutOfPasses(Exception):
    """The question would take the image past its limit. A search keeps what it has verified."""


class Ledger:
    """One image's readings, open questions and count of passes.

    Args:
        live: The cells that govern any pixel.
        spent: Passes that went into a map made elsewhere.
    """

    def __init__(
        self, grid: Grid, live: Region, whole: Reading, blank: Reading, spent: int = 0
    ) -> None:
        self.grid, self.live, self.whole, self.blank = grid, live, whole, blank
        self.readings: dict[Region, Reading] = {live: whole, 0: blank}
        self.pending: dict[Region, None] = {}  # an ordered set
        self.ran_out = False
        self.donor_leads: dict[int, float] = {}  # under the last region that each was asked about
        self._spent = spent

    @property
    def passes(self) -> int:
        return self._spent + len(self.readings) + len(self.pending)

    def own_readings(self) -> dict[Region, Reading]:
        """Without those of donors."""
        return {region: each for region, each in self.readings.items() if region <= self.live}

    def read(self, asked: list[Region], limit: float) -> Search[list[Reading]]:
        """With only each region kept. Any bits above the grid number the donor that it is of."""
        unread = [region for region in asked if region not in self.readings]
        if unread:
            new = dict.fromkeys([region for region in unread if region not in self.pending])
            if self.passes + len(new) > limit:
                self.ran_out = True
                raise OutOfPasses
            self.pending.update(new)
            yield
        return [self.readings[region] for region in asked]

    def answer(self, region: Region, reading: Reading) -> bool:
        """Returns whether that was the last open question."""
        del self.pending[region]
        self.readings[region] = reading
        return not self.pending


@dataclass(frozen=True)
class Judge:
    """Applies one rule, within one limit of passes. Each step of the algorithm has its own."""

    ledger: Ledger
    rule: Rule
    limit: float = math.inf
    donors: int = 0  # images that lack the class
    lucky: int = 1  # a region is luck if it gives the class when cut from so many of them
    allowance: float = math.inf  # the passes after which a search only finishes what it must

    @property
    def is_spent(self) -> bool:
        return self.ledger.passes >= self.allowance

    @property
    def grid(self) -> Grid:
        return self.ledger.grid

    @property
    def live(self) -> Region:
        return self.ledger.live

    def read(self, *regions: Region) -> Search[list[Reading]]:
        return self.ledger.read([region & self.live for region in regions], self.limit)

    def ask(self, *regions: Region) -> Search[list[float]]:
        """Each region's slack under the rule, in logits. It passes if that is 0 or more."""
        readings = yield from self.read(*regions)
        slacks = [self.rule.slack(reading) for reading in readings]
        if not self.rule.contrastive:
            return slacks
        enough = [region for region, slack in zip(regions, slacks, strict=True) if slack >= 0]
        yield from self.read(*[~region for region in enough])
        return [self.known_slack(region) for region in regions]

    def is_luck(self, region: Region, miss: float = CLEAR_MISS, fewest: int = 1) -> Search[bool]:
        """Whether the region also gives the class when it is cut from other classes' images.

        Args:
            miss: By how many logits a donor must miss the class, for the rest not to be asked.
            fewest: How many to ask in any case.
        """
        leads, needed = self.ledger.donor_leads, self.lucky
        waiting = sorted(range(self.donors), key=lambda donor: -leads.get(donor, math.inf))
        while 0 < needed <= len(waiting):
            # One can speak for the rest only once it is known to come nearest.
            count = 1 if len(leads) == self.donors else 2
            asked, waiting = waiting[:count], waiting[count:]
            cut = [region & self.live | (donor + 1) << self.grid.size for donor in asked]
            readings = yield from self.ledger.read(cut, self.limit)
            leads |= {donor: reading.lead for donor, reading in zip(asked, readings, strict=True)}
            needed -= sum(reading.lead >= 0 for reading in readings)
            is_clear = max(reading.lead for reading in readings) < -miss
            if is_clear and self.donors - len(waiting) >= fewest:
                break
        return needed <= 0

    def known_slack(self, region: Region) -> float:
        """The slack by the readings at hand. What is unread does not pass."""
        readings = self.ledger.readings
        kept = readings.get(region & self.live)
        if kept is None:
            return -math.inf
        return self.rule.full_slack(kept, readings.get(self.live & ~region))
