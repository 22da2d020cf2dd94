"""Stock changes as cues. One counts only where the class's own images have it too."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from scipy.stats import fisher_exact
from torch import Tensor

from .. import grain
from ..detector import LEVEL, Features, local_features
from ..layers import painted_out
from ..sample import Batch, Sample
from ..stock import DRAWINGS, PROCESSES, opacity_of
from .cue import Words
from .learnt import Learnt, lessons
from .thing import Thing

LEAST_TURNED, WORTH_A_DETECTOR = 3, 0.25  # as a count and a share of the screening images
LEAST_SIDE = 32
FIRST_LOOK, MOST_IMAGES = 32, 96  # of a class
LEAST_SHARE, SIGNIFICANCE = 0.1, 0.05
LEVELS = {"measuring marks": 0.27}  # of a detector, where real ones are fainter than ours


@dataclass(frozen=True, eq=False, kw_only=True)
class Stock(Learnt):
    name: str
    threshold = 0.25

    def if_in_data(self, sample: Sample, target: int, features: Features) -> Iterator["Stock"]:
        """That a model is frail to a change does not make it a shortcut."""
        keys = [key for key in sample.set_aside if sample.is_other(key, target)]
        # One pass over these images serves all classes.
        (classes,) = sample.remembered(
            keys, [self.name], lambda batch, _: sample.classes_of(batch, self.add), lasts=False
        )
        turned = [key for key, given in zip(keys, classes, strict=True) if given == target]
        if len(turned) < max(LEAST_TURNED, WORTH_A_DETECTOR * len(keys)):
            return
        # It learns from the pixels alone, so one detector serves every run.
        level, taught = LEVELS.get(self.name, LEVEL), sample.source.detectors
        if (name := (self.name, target, features, sample.shape)) not in taught:
            taught[name] = self.taught(sample, lessons(sample, target), features, level)
        cue, own = taught[name], sample.members(target)
        if len(cue.carriers(sample, first := own[:FIRST_LOOK])) < LEAST_SHARE * len(first):
            return
        having = len(cue.carriers(sample, own := own[:MOST_IMAGES]))
        lost = Counter(sample.classes[key] for key in turned)
        tried = Counter(sample.classes[key] for key in keys)
        # It must be rarer in the class that it turns most.
        loser = max(lost, key=lambda each: lost[each] / (tried[each] + 2))
        others = sample.members(loser)[:MOST_IMAGES]
        elsewhere = len(cue.carriers(sample, others))
        table = [[having, elsewhere], [len(own) - having, len(others) - elsewhere]]
        if fisher_exact(table, "greater").pvalue < SIGNIFICANCE:
            yield cue


@dataclass(frozen=True, eq=False, kw_only=True)
class Process(Stock):
    """A change to the whole image. Its control is the unchanged one."""

    kind = "detail"

    @property
    def words(self) -> Words:
        advice = "Process all classes alike, or take them from the same source."
        return Words(self.name, "Given to other classes", "No change", advice)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator[Stock]:
        own, others = sample.members(target)[:MOST_IMAGES], sample.others(target)[: 3 * MOST_IMAGES]
        for name in PROCESSES if min(sample.shape[1:]) >= LEAST_SIDE else ():
            for cue in cls(name=name).if_in_data(sample, target, "grain"):
                for _ in range(2):  # the real change may be weaker than ours
                    cue = cue.retaught(sample, cue.carriers(sample, own) or own, others)
                yield cue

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
            self.name, "Drawn on other classes", "A scatter of its pixels", Thing.words.advice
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
