"""When a reading of the model counts as keeping the label."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..config import REXConfig

# A lead this small can flip with the order of floating-point sums, so it does not count.
TIE = 1e-4
# The confidence floor by number of classes, and where the blank image gives the class.
FLOOR_BY_CLASSES = {2: 0.6, 10: 0.4, 100: 0.0}
FLOOR_ON_BLANK_CLASS = 0.7
# A mask that barely leads fails when moved a pixel. An image that barely leads has less to spare.
RESERVE = 0.35
RESERVE_SHARE = 0.9
# With few classes, a find that is less sure than this share of the image's best is often luck.
NEARLY_AS_SURE = 0.7
# How near to the whole image's confidence a complete explanation's is.
COMPLETE_WITHIN = 0.01


class Status(str, Enum):
    """Why a set is as it is. Each member equals its lower-case name."""

    EXPLAINED = "explained"
    EXPLAINED_DESPITE_BLANK = "explained_despite_blank"  # masks add confidence to the blank's class
    NOT_PREDICTED = "not_predicted"  # the target is not what the model predicts
    BLANK_SUFFICES = "blank_suffices"  # nothing can be told from the blank image
    NOT_FOUND = "not_found"  # no region tried has the margin or the contrast asked for
    OUT_OF_PASSES = "out_of_passes"  # the set holds what was verified within max_passes

    def __str__(self) -> str:
        return self.value


class Reading(NamedTuple):
    """What the model says of the target on one masked image, in logits."""

    lead: float  # over the best other class
    odds: float  # over all other classes together
    score: float | None = None  # the model's own, where that is not the probability

    @property
    def probability(self) -> float:
        return 1 / (1 + math.exp(-self.odds)) if self.odds > -700 else 0.0

    @property
    def confidence(self) -> float:
        return self.probability if self.score is None else self.score


class Contest(NamedTuple):
    """How a kind of target is won.

    Attributes:
        classes: How many answers compete. The fewer, the more a rule guards against luck.
        has_own_bar: Its lead already asks for enough, so it gets no confidence floor.
        may_trail: A part of an image may pass where the whole does not.
    """

    classes: int
    has_own_bar: bool = False
    may_trail: bool = False


@dataclass(frozen=True)
class Rule:
    """The least lead and log-odds that pass."""

    lead: float = -math.inf
    odds: float = -math.inf
    ceiling: float | None = None
    sure: float = 0.0  # the slack of a find that is nearly as sure as the whole image
    contrastive: bool = False  # the rest of the image must also trail by `lead`
    confidence: float | None = None  # which a complete explanation must match

    def worth(self, reading: Reading) -> float:
        """What breaks ties in the ranking: the probability, or the odds as a share of `ceiling`."""
        if self.ceiling is None:
            return reading.probability
        return math.exp(min(reading.odds - self.ceiling, 0))

    def slack(self, reading: Reading) -> float:
        slack = min(reading.lead - self.lead, reading.odds - self.odds)
        if self.confidence is None:
            return slack
        return min(slack, 1 - abs(reading.confidence - self.confidence) / COMPLETE_WITHIN)

    def full_slack(self, kept: Reading, rest: Reading | None) -> float:
        """The slack of a region, given the reading of all but it. An unread rest does not pass."""
        slack = self.slack(kept)
        if slack < 0 or not self.contrastive:
            return slack
        return -math.inf if rest is None else min(slack, -rest.lead - self.lead)


class Terms(NamedTuple):
    """What the whole and the blank image allow."""

    status: Status
    rule: Rule  # for explanations
    aim: Rule  # the same with a reserve, which a search keeps where it can
    for_ranking: Rule  # which the whole image always passes


def terms_of(whole: Reading, blank: Reading, contest: Contest, config: REXConfig) -> Terms:
    blank_gives_class = blank.lead >= 0
    floor = config.confidence_floor
    if floor is None:
        floor = 0 if contest.has_own_bar else default_floor(contest.classes, blank_gives_class)
    rule = keeps_label(whole, blank, floor, config.margin)
    if whole.lead < 0 and not contest.may_trail:
        status = Status.NOT_PREDICTED
    elif not blank_gives_class:
        status = Status.EXPLAINED
    elif whole.probability - blank.probability < 1e-6 or rule.slack(blank) >= 0:
        status = Status.BLANK_SUFFICES
    else:
        status = Status.EXPLAINED_DESPITE_BLANK
    has_label = status is not Status.BLANK_SUFFICES and rule.slack(whole) >= 0
    for_ranking = rule if has_label else keeps_probability(whole, blank)
    rule = replace(rule, contrastive=config.contrastive or config.complete)
    if config.complete:
        rule = replace(rule, confidence=whole.confidence)
    elif config.confidence_floor is None and (floor > 0 or contest.has_own_bar):
        sure = _log_odds(NEARLY_AS_SURE * whole.probability) - rule.odds if floor else 0
        rule = replace(rule, sure=max(sure, TIE))
    reserve = 0 if config.wants_smallest else config.reserve or RESERVE
    aim = replace(rule, lead=max(rule.lead, min(reserve, whole.lead * RESERVE_SHARE)))
    return Terms(status, rule, aim, for_ranking)


def default_floor(classes: int, blank_gives_class: bool) -> float:
    """How far confidence must rise from blank to whole: the fewer classes, the more luck."""
    if blank_gives_class:
        return FLOOR_ON_BLANK_CLASS
    counts, floors = zip(*FLOOR_BY_CLASSES.items(), strict=True)
    return float(np.interp(math.log(classes), np.log(counts), floors))


def keeps_label(whole: Reading, blank: Reading, floor: float, margin: float) -> Rule:
    """Top-1 by `margin`, with a probability of at least p_blank + floor * (p_whole - p_blank)."""
    lead = max(margin, min(TIE, whole.lead / 2) or TIE)
    if floor == 0:
        return Rule(lead)
    least = blank.probability + floor * (whole.probability - blank.probability)
    return Rule(lead, min(_log_odds(least), whole.odds))


def keeps_probability(whole: Reading, blank: Reading) -> Rule:
    """For ranking where there is no label to keep: the target's odds must not halve.

    A model that hardly reacts is held to half of what blanking the whole image does.
    """
    fall = min(math.log(2), abs(whole.odds - blank.odds) / 2)
    return Rule(odds=whole.odds - fall, ceiling=whole.odds)


def _log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-15), 1 - 1e-15)
    return math.log(probability / (1 - probability))
