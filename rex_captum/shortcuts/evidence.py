"""Paired trials against a control: an effect, its interval and a verdict. It knows no kind."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

Verdict: TypeAlias = Literal["confirmed", "cleared", "inconclusive", "no_suspect", "untested"]
# For one image: whether it turned with the change, and whether it did with the control.
Pair: TypeAlias = tuple[bool, bool]

FEWEST_PAIRS = 8
STAGES = 16, 48, 96, 192  # how many pairs there are each time that the evidence is weighed
SIGNIFICANCE = 0.05
# In standard errors. With 1.96, an interval that may stop a trial at any stage holds only 85%.
REACH = 2.7


class Evidence(NamedTuple):
    """How many images were changed, and how many turned: under each change alone, and both."""

    pairs: int
    only_changed: int
    only_control: int
    both: int

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Evidence":
        return cls(len(pairs), *map(pairs.count, [(True, False), (False, True), (True, True)]))

    @property
    def flips(self) -> float:
        return (self.only_changed + self.both) / self.pairs

    @property
    def control(self) -> float:
        return (self.only_control + self.both) / self.pairs

    @property
    def effect(self) -> float:
        return (self.only_changed - self.only_control) / max(self.pairs, 1)

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's interval of the effect, widened to hold 95% at any stop."""
        count = self.pairs + 2
        more, fewer = (self.only_changed + 1) / count, (self.only_control + 1) / count
        error = REACH * math.sqrt((more + fewer - (more - fewer) ** 2) / count)
        return max(more - fewer - error, -1.0), min(more - fewer + error, 1.0)

    @property
    def chance(self) -> float:
        """Of so large an effect if the change were like its control: the exact sign test."""
        differing = self.only_changed + self.only_control
        ways = sum(math.comb(differing, fewer) for fewer in range(self.only_control + 1))
        return ways / 2**differing

    def verdict(self, threshold: float, tests: int = 1) -> Verdict:
        """`tests` is the number of trials from which a chance result could have come."""
        if self.pairs < FEWEST_PAIRS:
            return "untested"
        if self.effect >= threshold and self.chance * tests < SIGNIFICANCE:
            return "confirmed"
        return "cleared" if self.interval[1] < threshold else "inconclusive"


def weigh(more_pairs: Callable[[int], list[Pair]], threshold: float) -> Evidence:
    """Tries more images until the interval is on one side of the threshold, or they run out."""
    pairs: list[Pair] = []
    for stage in STAGES:
        pairs += more_pairs(stage - len(pairs))
        low, high = (evidence := Evidence.of(pairs)).interval
        # What is reported deserves a closer figure than the first stage gives.
        if len(pairs) < stage or high < threshold or (low > threshold and stage > STAGES[0]):
            break
    return evidence
