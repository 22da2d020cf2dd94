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

# Donors are asked a few at a time, and no more once all of those miss the class by clear logits.
DONORS_AT_ONCE = 2
CLEAR_MISS = 2.0
RANKED_MISS = 0.7  # is enough once it is known which donors come nearest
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
        self.nearest_donors: list[int] = []  # as of the last region that all were asked about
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

    def is_luck(self, region: Region) -> Search[bool]:
        """Whether the region also gives the class when it is cut from other classes' images."""
        number, lucky, ledger = self.donors, self.lucky, self.ledger
        leads: dict[int, float] = {}
        order = ledger.nearest_donors or range(number)
        miss = RANKED_MISS if ledger.nearest_donors else CLEAR_MISS
        for start in range(0, number, DONORS_AT_ONCE):
            donors = order[start : start + DONORS_AT_ONCE]
            cut = [region & self.live | (donor + 1) << self.grid.size for donor in donors]
            readings = yield from ledger.read(cut, self.limit)
            leads |= {donor: each.lead for donor, each in zip(donors, readings, strict=True)}
            lucky -= sum([each.lead >= 0 for each in readings])
            is_settled = not 0 < lucky <= number - len(leads)
            if is_settled or max(each.lead for each in readings) < -miss:
                break
        if len(leads) == number:
            ledger.nearest_donors = sorted(leads, key=lambda donor: -leads[donor])
        return lucky <= 0

    def known_slack(self, region: Region) -> float:
        """The slack by the readings at hand. What is unread does not pass."""
        readings = self.ledger.readings
        kept = readings.get(region & self.live)
        if kept is None:
            return -math.inf
        return self.rule.full_slack(kept, readings.get(self.live & ~region))
