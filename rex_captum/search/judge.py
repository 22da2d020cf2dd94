"""What a search sees of the model: verdicts on regions of one image.

A search is a generator. It calls `yield from judge.ask(...)`, which pauses it until the scheduler
has run the model on the questions of all searches.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .grid import Grid, Region
from .rounds import Search
from .rule import Reading, Rule

# Donors are asked a few at a time, and no more once all of those miss the class by clear logits.
DONORS_AT_ONCE = 2
CLEAR_MISS = 2.0
RANKED_MISS = 0.7  # is enough once it is known which donors come nearest


class Donors(NamedTuple):
    """Images that lack the class. A region is luck if, cut from `lucky` of them, it gives it."""

    number: int = 0
    lucky: int = 1


NO_DONORS = Donors()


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

    def read(self, regions: Iterable[Region], limit: float) -> Search[list[Reading]]:
        """The model's reading of the image with only each region kept."""
        return self._read([region & self.live for region in regions], limit)

    def read_donors(
        self, region: Region, donors: Iterable[int], limit: float
    ) -> Search[list[Reading]]:
        """The same region of other images. The bits above the grid say whose it is."""
        region &= self.live
        return self._read([region | (donor + 1) << self.grid.size for donor in donors], limit)

    def own_readings(self) -> dict[Region, Reading]:
        """Without those of donors."""
        return {region: each for region, each in self.readings.items() if region <= self.live}

    def _read(self, asked: list[Region], limit: float) -> Search[list[Reading]]:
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

    def close(self) -> None:
        """Drop what was asked by a search that then ran out of passes."""
        self.pending.clear()


@dataclass(frozen=True)
class Judge:
    """Applies one rule, within one limit of passes. Each step of the algorithm has its own."""

    ledger: Ledger
    rule: Rule
    limit: float = math.inf
    donors: Donors = NO_DONORS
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
        return self.ledger.read(regions, self.limit)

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
        number, lucky = self.donors
        ledger = self.ledger
        leads: dict[int, float] = {}
        order = ledger.nearest_donors or range(number)
        miss = RANKED_MISS if ledger.nearest_donors else CLEAR_MISS
        for start in range(0, number, DONORS_AT_ONCE):
            donors = order[start : start + DONORS_AT_ONCE]
            readings = yield from ledger.read_donors(region, donors, self.limit)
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
