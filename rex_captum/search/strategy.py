"""The contract of a search for explanations, and the built-in one."""

import random
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..config import REXConfig
from .drain import Find, drain
from .extract import without_fragments
from .floodlight import floodlight
from .fragments import drop_overruled, join_fragments
from .grid import Region
from .judge import Judge
from .rounds import Search, together
from .rule import Rule, Terms
from .sweep import Sweep

MOST_LIGHTS = 1000


class Strategy(Protocol):
    """Goes from a landscape to regions that have passed."""

    def rule(self, terms: Terms) -> Rule:
        """What its questions are judged by."""

    def search(self, judge: Judge, landscape: np.ndarray, finds: list[Find]) -> Search[None]:
        """Add to `finds`, which outlives a spent budget."""

    def settle(self, judge: Judge, regions: list[Region]) -> list[Region]:
        """The regions to extract from, given those found. It asks nothing more."""


@dataclass(frozen=True)
class Floodlights:
    """Floodlight and drain."""

    config: REXConfig

    def rule(self, terms: Terms) -> Rule:
        return terms.aim

    def search(self, judge: Judge, landscape: np.ndarray, finds: list[Find]) -> Search[None]:
        config = self.config
        if config.floodlights == "shared":
            thorough = config.wants_smallest
            yield from Sweep(judge, landscape, finds, config.max_explanations, thorough).run()
            if config.max_overlap < 1:
                yield from join_fragments(judge, finds)
            if judge.rule.sure and not thorough:
                yield from drop_overruled(judge, finds)
        # The sweep's finds are disjoint, so it cannot use an allowance for overlap.
        if config.floodlights == "independent" or config.max_overlap > 0:
            yield from together(
                _floodlight_and_drain(judge, landscape, finds, f"{config.seed} floodlight {light}")
                for light in range(min(config.max_explanations, MOST_LIGHTS))
            )
            if not finds:
                yield from _drain_from(judge, judge.grid.whole, finds)
        if config.max_overlap > 0:  # "A and (B or C)": is there an explanation without B?
            pieces = [judge.grid.pieces(find.region) for find in finds]
            others = dict.fromkeys(~piece for some in pieces if len(some) > 1 for piece in some)
            yield from together(_drain_from(judge, region, finds) for region in others)

    def settle(self, judge: Judge, regions: list[Region]) -> list[Region]:
        if judge.ledger.ran_out:
            drained = [region for region in regions if region != judge.live]
            regions = drained or _smallest_seen(judge)
        if self.config.floodlights == "shared" and self.config.max_overlap < 1:
            regions = without_fragments(judge.grid, regions)
        return regions


def _floodlight_and_drain(
    judge: Judge, landscape: np.ndarray, finds: list[Find], seed: str
) -> Search[None]:
    if find := (yield from floodlight(judge, landscape, random.Random(seed))):
        finds.append(find)
        yield from drain(judge, find, thorough=True)


def _drain_from(judge: Judge, region: Region, finds: list[Find]) -> Search[None]:
    (slack,) = yield from judge.ask(region)
    if slack >= 0:
        finds.append(find := Find(region & judge.grid.whole, slack))
        yield from drain(judge, find, thorough=True)


def _smallest_seen(judge: Judge) -> list[Region]:
    seen = judge.ledger.own_readings()
    passed = [region for region in seen if region != judge.live and judge.known_slack(region) >= 0]
    return sorted(passed, key=int.bit_count)[:1]
