"""Stock changes as cues. One counts only where the class's own images have it too."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from scipy.stats import fisher_exact
from torch import Tensor

from .. import grain
from ..detector import LEVEL, Features, local_features
from ..layers import painted_out
from ..sample import Batch, Sample
from ..stock import DRAWINGS, PROCESSES, opacity_of
from .cue import Words
from .learnt import LESSONS, Learnt
from .thing import Thing

LEAST_TURNED, WORTH_A_DETECTOR = 2, 0.25  # as a count and a share of one class's screening images
FEWEST_IN_ONE_CLASS = 24  # for a trial on that alone
LEAST_SIDE, MOST_LOSERS = 32, 2
FIRST_LOOK, MOST_IMAGES = 32, 96  # of a class
LEAST_SHARE, SIGNIFICANCE = 0.1, 0.01
MOST_MISFIT = 0.6
LEVELS = {"measuring marks": 0.27}  # of a detector, where real ones are fainter than ours


@dataclass(frozen=True, eq=False, kw_only=True)
class Stock(Learnt):
    """One that turns few images in all is tried on the class that it turns most.

    Attributes:
        turns: That class, which is called `turned_name`, or None for all others.
    """

    name: str
    turns: int | None = None
    turned_name: str = "other classes"
    threshold = 0.25

    def recipients(self, sample: Sample, others: list[int]) -> list[int]:
        numbers = {name: number for number, name in sample.source.names.items()}
        turns = numbers.get(self.turned_name, self.turns)
        return others if turns is None else [key for key in others if sample.classes[key] == turns]

    def if_in_data(self, sample: Sample, target: int, features: Features) -> Iterator["Stock"]:
        """That a model is frail to a change does not make it a shortcut."""
        keys = [key for key in sample.set_aside if sample.is_other(key, target)]
        # One pass over these images serves all classes.
        (classes,) = sample.remembered(
            keys, [self.name], lambda batch, _: sample.classes_of(batch, self.add), lasts=False
        )
        pairs = zip(keys, classes, strict=True)
        lost = Counter(sample.classes[key] for key, given in pairs if given == target)
        tried = Counter(sample.classes[key] for key in keys)
        losers = [x for x in lost if lost[x] >= max(LEAST_TURNED, WORTH_A_DETECTOR * tried[x])]
        for loser in sorted(losers, key=lambda x: -lost[x] / (tried[x] + 2))[:MOST_LOSERS]:
            cue, others = self._taught_on(sample, loser, features), sample.members(loser)
            own = sample.members(target)
            if len(cue.carriers(sample, own[:FIRST_LOOK])) < LEAST_SHARE * len(own[:FIRST_LOOK]):
                return
            if cue._is_commoner(sample, own[:MOST_IMAGES], others[:MOST_IMAGES]):
                if 2 * lost.total() < len(keys) and len(others) >= FEWEST_IN_ONE_CLASS:
                    cue = replace(cue, turns=loser, turned_name=sample.source.name_of(loser))
                yield cue
                return

    def _taught_on(self, sample: Sample, loser: int, features: Features) -> "Stock":
        """On a class that should lack it. That needs no model, so one detector serves every run."""
        taught, name = sample.source.detectors, (self.name, loser, features, sample.shape)
        if name not in taught:
            keys = sample.members(loser)[-LESSONS:]
            taught[name] = self.taught(sample, keys, features, LEVELS.get(self.name, LEVEL))
        return taught[name]

    def _is_commoner(self, sample: Sample, own: list[int], others: list[int]) -> bool:
        having = [len(self.carriers(sample, keys)) for keys in (own, others)]
        table = [having, [len(own) - having[0], len(others) - having[1]]]
        return fisher_exact(table, "greater").pvalue < SIGNIFICANCE


@dataclass(frozen=True, eq=False, kw_only=True)
class Process(Stock):
    """A change to the whole image. Its control is the unchanged one."""

    kind = "detail"

    @property
    def words(self) -> Words:
        advice = "Process all classes alike, or take them from the same source."
        return Words(self.name, f"Given to {self.turned_name}", "No change", advice)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator[Stock]:
        own, others = sample.members(target)[:MOST_IMAGES], sample.others(target)[: 3 * MOST_IMAGES]
        found = []
        for name in PROCESSES if min(sample.shape[1:]) >= LEAST_SIDE else ():
            for cue in cls(name=name).if_in_data(sample, target, "grain"):
                for _ in range(2):  # the real change may be weaker than ours
                    cue = cue.retaught(sample, cue.carriers(sample, own) or own, others)
                found.append((_misfit(cue, sample, cue.carriers(sample, own) or own, others), cue))
        # One process can pass for another. What none resembles is left to the `Grain`.
        misfit, best = min(found, key=lambda pair: pair[0], default=(1.0, None))
        if best is not None and misfit < MOST_MISFIT:
            yield best

    def add(self, batch: Batch) -> Tensor:
        rngs = map(random.Random, batch.draws)
        return torch.stack(list(map(PROCESSES[self.name], batch.images, rngs)))

    def control(self, batch: Batch) -> Tensor:
        return batch.images

    def remove(self, batch: Batch) -> Tensor:
        return grain.smoothed(batch.images)


@dataclass(frozen=True, eq=False, kw_only=True)
class Overlay(Stock):
    """Something drawn in white. Its control has as many white pixels, scattered."""

    kind = "patch"
    may_be_evidence = False

    @property
    def words(self) -> Words:
        return Words(
            self.name, f"Drawn on {self.turned_name}", "A scatter of its pixels", Thing.words.advice
        )

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator[Stock]:
        features = local_features(sample.looks, sample.shape)
        for name in DRAWINGS if features == "dino" else ():  # colour and texture cannot tell them
            yield from cls(name=name).if_in_data(sample, target, features)

    def where(self, batch: Batch) -> Tensor:
        size: Sequence[int] = batch.images.shape[2:]
        drawn = [opacity_of(DRAWINGS[self.name], size[0], size[1], draw) for draw in batch.draws]
        return torch.stack(drawn).to(batch.images)

    def add(self, batch: Batch) -> Tensor:
        return batch.images + (1 - batch.images) * self.where(batch)[:, None]

    def control(self, batch: Batch) -> Tensor:
        opacity = self.where(batch)
        order = torch.randperm(opacity[0].numel(), generator=torch.Generator().manual_seed(0))
        scattered = opacity.flatten(1)[:, order.to(opacity.device)].view_as(opacity)
        return batch.images + (1 - batch.images) * scattered[:, None]

    def remove(self, batch: Batch) -> Tensor:
        return painted_out(batch.images, self.cover(batch.images, batch.looks))


def _misfit(cue: Stock, sample: Sample, carriers: list[int], others: list[int]) -> float:
    """How far the carriers' grain is from that of changed images, over how far from plain ones."""
    real, plain = (sample.measured(keys, grain.statistics) for keys in (carriers, others))
    changed = sample.stack(others[-LESSONS:], lambda batch: grain.statistics(cue.add(batch)))
    unit = torch.cat([real, plain]).std(0).clamp(min=1e-3)
    gaps = [((each.mean(0) - real.mean(0)) / unit).norm() for each in (changed, plain)]
    return float(gaps[0] / gaps[1].clamp(min=1e-6))
