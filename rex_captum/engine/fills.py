"""Chooses for each target a flat fill that does not itself lean to it, by measuring.

A fine-tuned model often reads a flat image, or any speck on it, as one class. So discs are cut from
content that lacks the target, and shown on each of a few greys.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ..search.rule import TIE
from .made_up import Scale, greys
from .oracle import Oracle
from .probe import DISCS, Picture, Probe
from .target import Target

MANY_CLASSES = 100  # among so many, no speck wins by luck
REFERENCE_IMAGES = 16
FEWEST_DONORS = 4
MOST_DONORS = 6
CARRIERS = 2
# A fill's cost, in logits, is the target's mean lead under the discs, down to a lead that is safe.
# Below that it rises again, since such a fill drowns real evidence. To it come the share of the
# discs that give the target, and by how much the better half of an image of that class fails to.
SAFE_LEAD = -6.0
GOOD_LEAD = -4.0  # enough to look no further
DROWNING_COST = 0.4
LEAN_COST = 5.0
BROKEN_LEAD = 1000.0
# On some fills a model hardly reacts to any disc, and would miss a small cue too. Reaction is in
# logits, and counts within these bounds.
LEAST_REACTION, FULL_REACTION = 0.1, 1.0
REACTION_WORTH = 3.0
# Where 0 does not lean, only a fill with so many times its reaction replaces it.
LIVELIER = 2.0


class Choice(NamedTuple):
    fill: float
    donors: list[Tensor]  # against which to test finds
    lucky: int  # a find is luck if it gives the target from so many of them


def choose_fills(
    oracle: Oracle, reference: Tensor | None, kept: Mapping[int, float]
) -> list[Choice]:
    """One for each image, whatever the other images are.

    Args:
        kept: Earlier choices by target, which stay unless their blank now gives the target.
    """
    images = oracle.images
    ranges = torch.stack((images if reference is None else reference).flatten(1).aminmax(dim=1), 1)
    if reference is not None:
        ranges = torch.stack(ranges.aminmax()).expand(len(images), 2)
    probes: dict[tuple[Scale, int | None], Probe] = {}
    choosers: dict[tuple[Probe, Target], _Chooser] = {}
    chosen = []
    for image, (low, high) in enumerate(ranges.tolist()):
        # With other arguments of its own, each image has a model of its own.
        key = Scale.of(low, high), oracle.twins[image][0] if oracle.runner.model.has_rows else None
        probe = probes[key] = probes.get(key) or Probe(oracle, reference, key[0])
        target = oracle.reader.targets[image]
        chooser = choosers[probe, target] = choosers.get((probe, target)) or _Chooser(probe, image)
        chosen.append(chooser.choose(image, kept.get(target.index)))
    return chosen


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
        lead = max(self.lead, SAFE_LEAD + DROWNING_COST * (SAFE_LEAD - self.lead))
        return lead + lean - REACTION_WORTH * math.log(reaction)


class _Chooser:
    """For the target of `image`, and of any other image that shares it."""

    def __init__(self, probe: Probe, image: int) -> None:
        self.probe, self.image = probe, image
        real = len(probe.reference)
        others = self._lacking(range(real))
        self.donors = others if len(others) >= FEWEST_DONORS else []
        self.carriers = [each for each in range(real) if each not in others][:CARRIERS]
        self._trial, self._best_fill = cache(self._try), cache(self._best)
        self.contents = [*self.donors, *range(real, real + DISCS)][:DISCS]

    def choose(self, image: int, fill: float | None) -> Choice:
        if fill is None or self._leads([Picture(None, fill)])[0] > TIE:
            best = self._best_fill(tuple(self.carriers or [~self.probe.oracle.twins[image][0]]))
            fill = best if fill is None or not self._trial(best).leans else fill
        donors, lucky = self.donors[:MOST_DONORS], 1
        if not donors and self._trial(fill).leans:
            # Made-up content may hold real evidence by chance, so it takes most to make luck.
            donors = self._lacking(self.contents)[:MOST_DONORS]
            donors, lucky = donors * (len(donors) >= FEWEST_DONORS), len(donors) // 2 + 1
        return Choice(fill, list(map(self.probe.content, donors)), lucky)

    def _best(self, carriers: Sequence[int]) -> float:
        zero, others = self._trial(0.0), greys(self.probe.scale)
        if not zero.leans:
            if not zero.is_deaf:
                return 0.0
            needed = LIVELIER * max(zero.reaction, LEAST_REACTION)
            others = [fill for fill in others if self._trial(fill).reaction > needed]
        costs = {}
        for fill in [*others, 0.0] if others else []:
            trial, drowned = self._trial(fill), self._drowned(fill, carriers)
            if fill and trial.is_good and not drowned:
                return fill
            # A class may need both halves, so no cost outweighs a blank that gives it.
            costs[fill] = trial.blank_gives, trial.cost + drowned, abs(fill)
        return min(costs, key=costs.__getitem__, default=0.0)

    def _drowned(self, fill: float, carriers: Sequence[int]) -> float:
        """By how much the better half of an image that has the target fails to give it."""
        halves = [self._leads([Picture(each, fill, half) for half in (0, 1)]) for each in carriers]
        return fmean([max(-max(leads), 0) for leads in halves])

    def _try(self, fill: float) -> _FillTrial:
        pictures = [Picture(each, fill) for each in (None, *self.contents)]
        blank, *leads = self._leads(pictures)
        giving = sum(lead > TIE for lead in leads)
        scores = self.probe.scores(self.image, pictures[1:])
        logits, _ = self.probe.oracle.reader.logits(scores, self._rows(scores))
        logits = logits.log_softmax(1).clamp(min=-50)  # a class that is switched off has no say
        reaction = (logits - logits.mean(1, keepdim=True)).std(0).mean().nan_to_num(0)
        return _FillTrial(blank > TIE, giving, fmean(leads), float(reaction))

    def _lacking(self, contents: Sequence[int]) -> list[int]:
        """Those that do not give the target when whole."""
        leads = self._leads([Picture(each, None) for each in contents]) if contents else []
        return [each for each, lead in zip(contents, leads, strict=True) if lead < 0]

    def _leads(self, pictures: Sequence[Picture]) -> list[float]:
        scores = self.probe.scores(self.image, pictures)
        leads = self.probe.oracle.lead_and_odds(scores, self._rows(scores))[:, 0]
        return leads.nan_to_num(BROKEN_LEAD).tolist()  # a fill that breaks the model is no good

    def _rows(self, scores: Tensor) -> Tensor:
        return torch.full((len(scores),), self.image, device=scores.device)
