"""Chooses for each target a fill that does not itself lean to it, by measuring.

A fine-tuned model often reads a flat image, or any speck on it, as one class. So discs are cut from
content that lacks the target, and shown on each of a few greys. Where no grey serves, as on many
scans, the same is done with made-up patterns that the model reads as another class. An image whose
fill drowns its evidence gets another, by how its own middle fares on each.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..search.judge import Search, together
from ..search.rule import TIE
from .made_up import Filling, Pattern, Scale, greys
from .oracle import Choice, Oracle
from .probe import DISCS, Middle, Picture, Probe

MANY_CLASSES = 100  # among so many, no speck wins by luck
REFERENCE_IMAGES, FEWEST_IMAGES = 16, 8
FEWEST_DONORS = 4
MOST_DONORS = 6
# A fill's cost, in logits, is the target's mean lead under the discs, down to a lead that is safe.
# To it comes the share of the discs that give the target.
SAFE_LEAD = -6.0
GOOD_LEAD = -4.0  # enough to look no further
LEAN_COST = 5.0
# On some fills a model hardly reacts to any disc, and would miss a small cue too. Reaction is in
# logits, and counts within these bounds.
LEAST_REACTION, FULL_REACTION = 0.1, 1.0
REACTION_WORTH = 3.0
# Where 0 does not lean, only a fill with so many times its reaction replaces it.
LIVELIER = 2.0
# Patterns are shown blank, so many at a time, until enough clearly lack the target.
SCREENED_AT_ONCE, MOST_SCREENED, PATTERNS_TRIED = 32, 64, 4
CLEAR_LEAD = -2.0
# Every other pattern is faint, and lies around one of these greys.
FAINT_CONTRAST, FAINT_GREYS = 0.25, (-1.4, -0.7, 0.0, 0.7)
# A further fill is chosen by the lead of the image's middle on it, up to a lead that is ample,
# less these costs.
AMPLE_LEAD, LUCK_COST, BLANK_COST = 3.0, 10.0, 3.0


class Fills:
    """An image's choice is the same whatever the other images are."""

    def __init__(self, oracle: Oracle, reference: Tensor | None) -> None:
        self._probe, images = Probe(oracle, reference), oracle.images
        ranges = torch.stack((images if reference is None else reference).flatten(1).aminmax(dim=1))
        if reference is not None:
            ranges = torch.stack(ranges.aminmax())[:, None].expand(2, len(images))
        self._choosers = [
            _Chooser(self._probe, image, Scale.of(*ends))
            for image, ends in enumerate(ranges.T.tolist())
        ]

    def first(self, kept: Mapping[int, float | None]) -> Oracle:
        """What is `kept` by target stays, unless it now leans to it and another does not."""
        pairs = zip(self._choosers, self._probe.oracle.reader.targets, strict=True)
        choices = self._probe.run(each.first(kept.get(target.index)) for each, target in pairs)
        return self._probe.oracle.refilled(dict(enumerate(choices)))

    def further(self, first: Oracle, images: Sequence[int]) -> Oracle | None:
        """For each of the images, the most promising fill that it has not had, if any is left."""
        choices = self._probe.run(self._choosers[image].further() for image in images)
        chosen = {image: choice for image, choice in zip(images, choices, strict=True) if choice}
        return first.refilled(chosen) if chosen else None


class _FillTrial(NamedTuple):
    """How one target fares on one fill."""

    blank_gives: bool
    giving: int  # how many of the discs give it
    lead: float  # the mean, under the discs
    reaction: float  # how far the discs move the logits

    @property
    def leans(self) -> bool:
        return self.blank_gives or self.giving > 0

    @property
    def is_deaf(self) -> bool:
        """Where nothing moves at all, the model is of a kind that these discs cannot reach."""
        return TIE < self.reaction < FULL_REACTION

    @property
    def is_good(self) -> bool:
        return not (self.leans or self.is_deaf) and self.lead <= GOOD_LEAD

    @property
    def cost(self) -> float:
        lean = LEAN_COST * self.giving / DISCS
        reaction = min(max(self.reaction, LEAST_REACTION), FULL_REACTION)
        return max(self.lead, SAFE_LEAD) + lean - REACTION_WORTH * math.log(reaction)

    @property
    def risk(self) -> float:
        """Of luck, in logits."""
        return LUCK_COST * self.giving / DISCS + (BLANK_COST if self.blank_gives else 0)


class _Chooser:
    """For the target of one image."""

    def __init__(self, probe: Probe, image: int, scale: Scale) -> None:
        self.probe, self.image, self.scale = probe, image, scale
        self.donors: list[int | Pattern] = []
        self.used: list[Filling] = []

    def first(self, kept: float | None) -> Search[Choice]:
        others = yield from self._lacking(range(count := len(self.probe.reference)))
        # Where nearly all of many images get the target, the few others are worth most.
        self.donors = others if len(others) >= FEWEST_DONORS or count >= FEWEST_IMAGES else []
        if kept is not None and not (yield from self._try(kept)).leans:
            return (yield from self._with_donors(kept))
        fill: Filling = yield from self._best_grey()
        trial = yield from self._try(fill)
        # Made-up content alone cannot show that a pattern leans less.
        if trial.blank_gives or (self.donors and trial.giving > 1):
            fills = [fill, *(yield from self._patterns_near(GOOD_LEAD))]
            trials = yield from together(map(self._try, fills))
            costs = [(trial.blank_gives, trial.cost) for trial in trials]
            fill = fills[costs.index(min(costs))]
        return (yield from self._with_donors(fill))

    def further(self) -> Search[Choice | None]:
        if self.probe.oracle.reader.contest.has_own_bar:  # a box may just be large
            return None
        # Where one fill has drowned the evidence, the next speaks less against the target.
        patterns = yield from self._patterns_near(CLEAR_LEAD)
        fills: list[Filling] = [*patterns, 0.0, *greys(self.scale)]
        fills = [fill for fill in fills if fill not in self.used]
        trials = yield from together(map(self._try, fills))
        leads = yield from self._leads([Picture(Middle(self.image), fill) for fill in fills])
        promise = {
            fill: min(lead, AMPLE_LEAD) - trial.risk
            for fill, trial, lead in zip(fills, trials, leads, strict=True)
            if trial.giving < DISCS
        }
        if not promise:
            return None
        return (yield from self._with_donors(max(promise, key=promise.__getitem__)))

    def _patterns_near(self, aim: float) -> Search[list[Pattern]]:
        """A few that lack the target, and whose lead is nearest to the aim."""
        if self.probe.oracle.reader.contest.has_own_bar:  # no pattern speaks against a box
            return []
        leads: dict[Pattern, float] = {}
        for start in range(DISCS, DISCS + MOST_SCREENED, SCREENED_AT_ONCE):
            some = self._patterns(range(start, start + SCREENED_AT_ONCE))
            some[1::2] = map(_faint, some[1::2], cycle(FAINT_GREYS))
            blanks = yield from self._leads([Picture(None, pattern) for pattern in some])
            leads |= {pattern: lead for pattern, lead in zip(some, blanks, strict=True) if lead < 0}
            if sum(lead < CLEAR_LEAD for lead in leads.values()) >= PATTERNS_TRIED:
                break
        return sorted(leads, key=lambda pattern: abs(leads[pattern] - aim))[:PATTERNS_TRIED]

    @property
    def _contents(self) -> list[int | Pattern]:
        return [*self.donors, *self._patterns(range(DISCS))][:DISCS]

    def _patterns(self, numbers: range) -> list[Pattern]:
        first = self.probe.oracle.masker.seed * (DISCS + MOST_SCREENED)
        return [Pattern(first + each, *self.scale) for each in numbers]

    def _with_donors(self, fill: Filling) -> Search[Choice]:
        self.used.append(fill)
        donors, lucky = self.donors[:MOST_DONORS], 1
        if not donors and (isinstance(fill, Pattern) or (yield from self._try(fill)).leans):
            # Made-up content may hold real evidence by chance, so it takes most to make luck.
            donors = (yield from self._lacking(self._contents))[:MOST_DONORS]
            donors = donors if len(donors) >= FEWEST_DONORS else []
            lucky = len(donors) // 2 + 1
        return Choice(fill, list(map(self.probe.content, donors)), lucky)

    def _best_grey(self) -> Search[float]:
        zero, others = (yield from self._try(0.0)), greys(self.scale)
        if not zero.leans:
            if not zero.is_deaf:
                return 0.0
            needed = LIVELIER * max(zero.reaction, LEAST_REACTION)
            trials = yield from together(map(self._try, others))
            others = [x for x, trial in zip(others, trials, strict=True) if trial.reaction > needed]
        costs = {}
        for fill in [*others, 0.0] if others else []:
            if (trial := (yield from self._try(fill))).is_good and fill:
                return fill
            costs[fill] = trial.blank_gives, trial.cost, abs(fill)
        return min(costs, key=costs.__getitem__, default=0.0)

    def _try(self, fill: Filling) -> Search[_FillTrial]:
        pictures = [Picture(each, fill) for each in (None, *self._contents)]
        values = yield from self.probe.read(self.image, pictures)
        leads, logits = values[1:, 0], values[1:, 1:]
        reaction = np.nan_to_num((logits - logits.mean(1, keepdims=True)).std(0, ddof=1).mean())
        giving = int((leads > TIE).sum())
        return _FillTrial(bool(values[0, 0] > TIE), giving, float(leads.mean()), float(reaction))

    def _lacking(self, contents: Sequence[int | Pattern]) -> Search[list[int | Pattern]]:
        """Those that do not give the target when whole."""
        leads = (yield from self._leads([Picture(x, None) for x in contents])) if contents else []
        return [each for each, lead in zip(contents, leads, strict=True) if lead < 0]

    def _leads(self, pictures: Sequence[Picture]) -> Search[list[float]]:
        return (yield from self.probe.read(self.image, pictures))[:, 0].tolist()


def _faint(pattern: Pattern, grey: float) -> Pattern:
    return Pattern(
        pattern.seed, pattern.centre + grey * pattern.unit, FAINT_CONTRAST * pattern.unit
    )
