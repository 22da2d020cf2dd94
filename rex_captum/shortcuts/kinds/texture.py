"""A class's fine grain, whatever made it: scan lines, sharpening, dithering or a sensor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ...engine import resized
from .. import grain
from ..sample import Batch, Sample
from .cue import Words, split
from .learnt import Learnt, pulls
from .traits import FEWEST_DONORS, of_own_class, within_range

SCREENED, MOST_DONORS, MOST_IMAGES = 12, 36, 128
LEAST_PULL = 0.5
LEAST_SHARE, RARER = 0.2, 10  # of the class that must have it, and how much rarer it is in others
LEVELS = 127  # of a saved residual, on each side of 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Grain(Learnt):
    """A donor's residual is added. The control adds that of an image of the recipient's class.

    Attributes:
        donors: Residuals of carriers, as signed bytes.
        controls: The same of other images, whose classes are `control_classes`.
    """

    donors: Tensor
    controls: Tensor
    control_classes: Tensor

    kind = "detail"
    words = Words(
        "a fine grain",
        "Added to other classes",
        "The grain of their own class",
        "Process all classes alike, or take them from the same devices.",
    )
    threshold = 0.25
    leaves_seams = True
    margin_without_labels = 0.1

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Grain"]:
        own, others = sample.given(target)[:MOST_IMAGES], sample.others(target)[: 3 * MOST_IMAGES]
        screeners = sample.screeners(target)
        usual = sample.stack(screeners, lambda batch: grain.power_of(batch.images)).mean(0)
        residuals = partial(_residuals, usual)
        donors = sample.stack(own[:SCREENED], residuals)
        pull = pulls(sample, target, [partial(_added, each[None]) for each in donors])
        rows = pull.argsort(descending=True)[: int((pull >= LEAST_PULL).sum())].tolist()
        if len(known := [own[row] for row in rows]) < FEWEST_DONORS:
            return
        classes = torch.tensor([sample.classes[key] for key in screeners])
        cue = cls(
            donors=donors, controls=sample.stack(screeners, residuals), control_classes=classes
        )
        for _ in range(2):  # the second time it learns from all the carriers that it has found
            cue = cue.retaught(sample, known, others)
            known = cue.carriers(sample, own) or known
        share, elsewhere = len(known) / len(own), len(cue.carriers(sample, others)) / len(others)
        if len(known) > len(rows) and share >= max(LEAST_SHARE, RARER * elsewhere):
            donors = sample.stack(known[-MOST_DONORS:], residuals)
            yield replace(cue, donors=donors)

    def add(self, batch: Batch) -> Tensor:
        return _added(self.donors[[draw % len(self.donors) for draw in batch.draws]], batch)

    def control(self, batch: Batch) -> Tensor:
        return _added(self.controls[of_own_class(self.control_classes, batch)], batch)

    def for_training(self, sample: Sample) -> "Grain":
        return replace(self, donors=split(self.donors)[0])

    def for_retest(self) -> "Grain":
        return replace(self, donors=split(self.donors)[1])

    def remove(self, batch: Batch) -> Tensor:
        return grain.smoothed(batch.images)


def _residuals(usual: Tensor, batch: Batch) -> Tensor:
    return (LEVELS * grain.excess(batch.images, usual).clamp(-1, 1)).round().to(torch.int8)


def _added(residuals: Tensor, batch: Batch) -> Tensor:
    """Moved by half a side, so that the outline of the donor's subject does not come along."""
    images = batch.images
    residuals = resized(residuals.to(images) / LEVELS, images.shape[2:])
    halves = [length // 2 for length in images.shape[2:]]
    return within_range(images + residuals.roll(halves, (2, 3)), images)
