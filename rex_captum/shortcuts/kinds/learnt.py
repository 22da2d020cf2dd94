"""What the general kinds share: screening on the model, and a detector that learns their cue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

import torch
from scipy import ndimage
from torch import Tensor

from ...concepts import Looks
from .. import grain
from ..detector import LEVEL, Detector, Features, feature_maps
from ..matching import box_of
from ..sample import Batch, Change, Sample, lead_of
from .cue import Corners, Cue, Spot

L = TypeVar("L", bound="Learnt")
SCREENED_ON, CHANGES_AT_ONCE = 4, 16
LESSONS = 24  # images that are changed for a detector to learn from
PLAIN_LESSONS = 16  # of those, that it also sees as they are


@dataclass(frozen=True, eq=False, kw_only=True)
class Learnt(Cue):
    """It was chosen for its effect on some images, so it is tried on others."""

    detector: Detector | None = None
    is_screened = True

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return self.find(images, Looks())

    def find(self, images: Tensor, looks: Looks) -> Sequence[Spot]:
        masks = self.cover(images, looks)
        is_everywhere = self.detector is not None and self.detector.features == "grain"
        return [(is_everywhere or _largest_box(mask)) if mask.any() else None for mask in masks]

    def cover(self, images: Tensor, looks: Looks) -> Tensor:
        if self.detector is None:
            return torch.zeros(len(images), *images.shape[2:], dtype=torch.bool)
        if self.detector.features == "dino" and (obstacle := looks.obstacle(images.shape[1:])):
            raise ValueError(f"This finding's carriers are told by DINOv2, and {obstacle}.")
        return self.detector.places(images, looks)

    def where(self, batch: Batch) -> Tensor:
        """How much `add` gives each pixel of the cue, (N, H, W)."""
        return torch.ones_like(batch.images[:, 0])

    def taught(
        self: L, sample: Sample, keys: Sequence[int], features: Features, level: float = LEVEL
    ) -> L:
        """With a detector that has seen these images with it, and without."""

        def maps_of(some: Sequence[int], change: Change, remembers: bool = False) -> Tensor:
            return sample.stack(
                some, lambda x: feature_maps(change(x), features, x.looks, remembers)
            )

        plain = maps_of(keys[-PLAIN_LESSONS:], lambda batch: batch.images, remembers=True)
        if self.leaves_seams:
            plain = torch.cat([plain, maps_of(keys[:-PLAIN_LESSONS] or keys, self.control)])
        changed, where = maps_of(keys, self.add), sample.stack(keys, self.where)
        return replace(self, detector=Detector.learnt(features, changed, where, plain, level))

    def retaught(self: L, sample: Sample, carriers: Sequence[int], others: Sequence[int]) -> L:
        """With a detector of the grain that has learnt from real carriers."""
        maps, plain = (
            sample.measured(x, grain.statistics)[..., None, None] for x in (carriers, others)
        )
        detector = Detector.learnt("grain", maps, torch.ones(len(maps), 1, 1), plain)
        return replace(self, detector=detector)

    def carriers(self, sample: Sample, keys: Sequence[int]) -> list[int]:
        if (detector := self.detector) is None or not keys:
            return []
        if detector.features == "grain":  # whose statistics every class and run shares
            maps = sample.measured(keys, grain.statistics)[..., None, None]
            return list(compress(keys, detector.peaks(maps) > detector.level))
        return list(compress(keys, sample.map(keys, lambda x: self.find(x.images, x.looks))))


def _largest_box(mask: Tensor) -> Corners:
    """Around its largest piece."""
    pieces = torch.from_numpy(ndimage.label(mask.numpy())[0])
    return box_of(pieces == pieces[mask].mode().values)


def lessons(sample: Sample, target: int) -> list[int]:
    return sample.others(target)[-LESSONS:]


def pulls(sample: Sample, target: int, changes: Sequence[Change]) -> Tensor:
    """For each change, the share of the way to the class that it takes a few other images.

    That is in logits, which tell more from four images than their classes would.
    """
    keys, leads = sample.screeners(target)[:SCREENED_ON], []
    changes = [lambda batch: batch.images, *changes]
    for start in range(0, len(changes), CHANGES_AT_ONCE):
        rows = sample.answers(keys, *changes[start : start + CHANGES_AT_ONCE])
        leads.append(torch.tensor([[lead_of(each, target) for each in row] for row in rows]))
    before, after = torch.cat(leads, 1).split([1, len(changes) - 1], 1)
    return (1 - after / before.clamp(max=-1e-6)).nan_to_num().clamp(0, 1).mean(0)


def screened_effect(sample: Sample, target: int, cue: Cue) -> float:
    rows = sample.predictions(sample.screeners(target), cue.add, cue.control)
    return sum((changed == target) - (control == target) for changed, control in rows) / len(rows)
