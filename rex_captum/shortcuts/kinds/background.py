"""A background: whatever surrounds the subject."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from ...engine import resized
from ...normalisation import in_eight_bits
from ...removal import Inpaint
from ..matching import blurred, detail
from ..sample import Batch, Sample
from ..subjects import GIVE_SUBJECTS
from .cue import Exhibit, Spot, Untestable, Words
from .traits import FEWEST_DONORS, Boundary, Donated, standing_out

DONORS, STEP = 24, 8  # the second is how many subjects are sought at a time
RIM = 1 / 8  # of a side
# A donor's mask is grown by this share of a side, so that nothing of its subject comes along.
GROWTH = 0.04
LARGEST_SUBJECT = 0.8  # of a donor
EXPLAINED = 3


@dataclass(frozen=True, eq=False)
class BackgroundCue(Donated):
    """An image keeps its subject and takes the rest from a donor.

    Attributes:
        donors: Images of the class with their subjects painted out, in 8 bits.
        direction: With `level`, tells a carrier by its `_rim`, which needs no subject.
    """

    direction: Tensor
    level: float
    kind = "background"
    words = Words(
        "the background",
        "Put behind other classes' subjects",
        "A background of their own class",
        "Add images of each class in the others' surroundings, or swap backgrounds in training.",
    )
    threshold = 0.25
    margin_without_labels = 0.1
    replaces_all = True

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["BackgroundCue"]:
        """Always one, since no simple measure tells whether backgrounds go with a class."""
        if reason := cls.obstacle(sample):
            raise Untestable(reason)
        own, others = sample.members(target), sample.others(target)
        if len(own) >= FEWEST_DONORS:
            rims = [sample.measured(each, _rim) for each in (own, others)]
            own = [own[row] for row in standing_out(*rims)]
        (_, donors), (keys, controls) = _scenes(sample, own), _scenes(sample, others)
        yield cls(*Boundary.between(*rims)).of(donors, controls, sample, keys)

    @staticmethod
    def obstacle(sample: Sample) -> str | None:
        return sample.without_subjects

    def usable(self, sample: Sample, keys: Sequence[int]) -> list[int]:
        return sample.with_subjects(keys)

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return Boundary(self.direction, self.level).beyond(_rim(images))

    def give(self, batch: Batch, scenes: Tensor) -> Tensor:
        return batch.images.where(batch.subjects(), resized(scenes / 255, batch.images.shape[2:]))

    def remove(self, batch: Batch) -> Tensor:
        return self.give_one_of(batch, self.controls)

    @staticmethod
    def scenes_in(batch: Batch) -> Tensor:
        """Its images as donors, where they show enough of a background."""
        shares = [1.0 if mask is None else mask.float().mean() for mask in batch.masks]
        rows = [row for row, share in enumerate(shares) if share < LARGEST_SUBJECT]
        return in_eight_bits(_painted_out(batch.rows(rows)) if rows else batch.images[:0])

    def exhibits(self, sample: Sample, target: int, carriers: Sequence[int]) -> list[Exhibit]:
        """What in the background counts: explanations of carriers without their subjects."""

        def explain(batch: Batch) -> list[Tensor | None]:
            scene, others = _painted_out(batch), self.controls[:16].to(batch.images) / 255
            both = torch.cat([scene, resized(others, scene.shape[2:])])
            both = batch.normalisation.to_inputs(both).to(batch.inputs)
            subject = batch.subjects()[0].cpu()
            with suppress(RuntimeError, ValueError):  # the model may refuse masked images
                (masks,) = sample.source.explanations(both[:1], batch.keys, target, both[1:])
                # One that lies mostly where the subject was shows only our own paint.
                masks = masks[2 * (masks & subject).sum((1, 2)) < masks.sum((1, 2))]
                if len(masks):
                    shown = torch.cat([batch.images, scene]).cpu()
                    shown[1] = shown[1].where(masks.any(0), 0.8 + 0.2 * shown[1])
                    return [shown]
            return [None]

        keys = sorted(sample.with_subjects(carriers[: 4 * EXPLAINED]), key=sample.subject_share)
        answers = zip(keys, sample.predictions(keys, _painted_out), strict=True)
        pairs = (sample.map([key], explain)[0] for key, (each,) in answers if each == target)
        shown = list(islice((each for each in pairs if each is not None), EXPLAINED))
        title, captions = "What counts in the background", ["a carrier", "enough for the class"]
        return [Exhibit(title, torch.cat(shown), captions * len(shown))] if shown else []


def _scenes(sample: Sample, keys: Sequence[int]) -> tuple[list[int], Tensor]:
    found: list[int] = []
    for start in range(0, min(len(keys), 3 * DONORS), STEP):
        if len(found) < DONORS:
            some = sample.with_subjects(keys[start : start + STEP])
            found += [key for key in some if sample.subject_share(key) < LARGEST_SUBJECT]
    if len(found) < FEWEST_DONORS:
        raise Untestable(f"too few images have a clear subject. {GIVE_SUBJECTS}")
    return found, sample.stack(found, lambda x: in_eight_bits(_painted_out(x)))


def _painted_out(batch: Batch) -> Tensor:
    reach = round(GROWTH * max(batch.images.shape[2:]))
    return Inpaint()(batch.images, blurred(batch.subjects().float(), 2 * reach + 1) == 0)


def _rim(images: Tensor) -> Tensor:
    """The colour, contrast and detail at the top, the bottom and the sides."""
    features = []
    for layer, is_detail in ((images, False), (detail(images).abs().mean(1, keepdim=True), True)):
        down, across = (max(round(RIM * each), 1) for each in layer.shape[2:])
        sides = torch.cat([layer[..., :across], layer[..., -across:]], 3)
        for part in (layer[..., :down, :], layer[..., -down:, :], sides):
            mean, contrast = part.mean((2, 3)), part.std((2, 3)).mean(1, keepdim=True)
            features += [(mean + 1e-3).log()] if is_detail else [mean, contrast]
    return torch.cat(features, 1)
