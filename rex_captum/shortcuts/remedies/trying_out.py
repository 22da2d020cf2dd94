"""Mends a sample of a training set, and looks for the cues in what comes out."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..kinds import Cue
from ..sample import FEWEST_IN_CLASS
from .augmentation import Augmentation

LOOKED_AT = 24  # of the class, and of the others
STILL_GOES_WITH = 0.4  # as a difference of the shares that have a cue
MOST_SUBJECTS = 0.8


def doubts_about(
    mend: Augmentation, images: Tensor, classes: list[int], masks: list[Tensor | None] | None
) -> Iterator[str]:
    """Sentences about whatever may keep the remedy from working."""
    normalisation, _ = mend.prepared(images, classes)
    mended = mend.mended(images, classes, masks)

    def share_with(cue: Cue, batch: Tensor) -> float:
        pixels = normalisation.to_pixels(batch.movedim(mend.axis, 1))
        return sum(map(bool, cue.find(pixels, mend.subjects.looks))) / len(batch)

    for number, (finding, target) in enumerate(zip(mend.shortcuts, mend.targets, strict=True)):
        what, is_own = f"{finding.label}, {finding.cue.words.noun}", torch.tensor(classes) == target
        own, others = (rows.nonzero()[:LOOKED_AT, 0] for rows in (is_own, ~is_own))
        if finding.cue.replaces_all:
            if mend.treated[number] < MOST_SUBJECTS * mend.treated[None]:
                yield (
                    f"{what}: only {mend.treated[number]} of {mend.treated[None]} images have a "
                    "subject, and the rest keep their backgrounds. Give a mask or box for each."
                )
        elif images.movedim(mend.axis, 1).shape[1:] != finding.shape:
            yield (
                f"{what}: it was found in images of {finding.shape}, and is scaled to fit these. "
                "If they are cropped afterwards, put the crop in the dataset."
            )
        elif finding.cue.has_carriers and min(len(own), len(others)) >= FEWEST_IN_CLASS:
            inside, outside = (share_with(finding.cue, mended[rows]) for rows in (own, others))
            if inside - outside > STILL_GOES_WITH:
                yield (
                    f"{what}: it still goes with the class. After the remedy it is seen in "
                    f"{inside:.0%} of the class, and in {outside:.0%} of the others."
                )
    mend.subjects.forget()
