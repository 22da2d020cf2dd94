"""Chooses for each target a fill that does not itself lean to it, by measuring.

A fine-tuned model often reads a flat image, or any speck on it, as one class. So discs are cut from
content that lacks the target, and shown on each of a few greys. Where no grey serves, as on many
scans, the same is done with made-up patterns that the model reads as another class.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..search.judge import Search, together
from ..search.rule import TIE
from .made_up import Pattern, Scale, greys
from .oracle import Choice, Oracle
from .probe import DISCS, Picture, Probe

MANY_CLASSES = 100  # among so many, no speck wins by luck
REFERENCE_IMAGES = 16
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
SCREENED_AT_ONCE, MOST_SCREENED, PATTERNS_TRIED = 32, 128, 4
CLEAR_LEAD = -2.0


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
        """What is `kept` by target stays, unless its blank now gives the target."""
        pairs = zip(self._choosers, self._probe.oracle.reader.targets, strict=True)
        choices = self._probe.run(each.first(kept.get(target.index)) for each, target in pairs)
        return self._probe.oracle.refilled(dict(enumerate(choices)))

    def on_patterns(self, first: Oracle, images: Sequence[int]) -> Oracle | None:
        """For those of the images whose target some other pattern lacks."""
        choices = self._probe.run(self._choosers[x].pattern(first.choices[x].fill) for x in images)
        chosen = {image: each for image, each in zip(images, choices, strict=True) if each}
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


class _Chooser:
    """For the target of one image."""

    def __init__(self, probe: Probe, image: int, scale: Scale) -> None:
        self.probe, self.image, self.scale = probe, image, scale
        self.donors: list[int | Pattern] = []

    def first(self, fill: float | None) -> Search[Choice]:
        others = yield from self._lacking(range(len(self.probe.reference)))
        self.donors = others if len(others) >= FEWEST_DONORS else []
        if fill is None or (yield from self._leads([Picture(None, fill)]))[0] > TIE:
            best = yield from self._best()
            fill = best if fill is None or not (yield from self._try(best)).leans else fill
            if (yield from self._try(fill)).blank_gives and (choice := (yield from self.pattern())):
                return choice
        return (yield from self._with_donors(fill))

    def pattern(self, failed: float | Pattern | None = None) -> Search[Choice | None]:
        if self.probe.oracle.reader.contest.has_own_bar:  # no pattern speaks against a box
            return None
        leads: dict[Pattern, float] = {}
        for start in range(DISCS, DISCS + MOST_SCREENED, SCREENED_AT_ONCE):
            some = self._patterns(range(start, start + SCREENED_AT_ONCE))
            blanks = yield from self._leads([Picture(None, each) for each in some])
            leads |= {each: lead for each, lead in zip(some, blanks, strict=True) if lead < 0}
            if sum(each < CLEAR_LEAD for each in leads.values()) >= PATTERNS_TRIED:
                break
        # Where one fill has drowned the evidence, the next speaks less against the target.
        aim = GOOD_LEAD if failed is None else CLEAR_LEAD
        tried = sorted((x for x in leads if x != failed), key=lambda x: abs(leads[x] - aim))
        tried = tried[:PATTERNS_TRIED]
        if not tried:
            return None
        costs = [each.cost for each in (yield from together(map(self._try, tried)))]
        return (yield from self._with_donors(tried[costs.index(min(costs))]))

    @property
    def _contents(self) -> list[int | Pattern]:
        return [*self.donors, *self._patterns(range(DISCS))][:DISCS]

    def _patterns(self, numbers: range) -> list[Pattern]:
        first = self.probe.oracle.masker.seed * (DISCS + MOST_SCREENED)
        return [Pattern(first + each, *self.scale) for each in numbers]

    def _with_donors(self, fill: float | Pattern) -> Search[Choice]:
        donors, lucky = self.donors[:MOST_DONORS], 1
        if not donors and (isinstance(fill, Pattern) or (yield from self._try(fill)).leans):
            # Made-up content may hold real evidence by chance, so it takes most to make luck.
            donors = (yield from self._lacking(self._contents))[:MOST_DONORS]
            donors, lucky = donors * (len(donors) >= FEWEST_DONORS), len(donors) // 2 + 1
        return Choice(fill, list(map(self.probe.content, donors)), lucky)

    def _best(self) -> Search[float]:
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

    def _try(self, fill: float | Pattern) -> Search[_FillTrial]:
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
