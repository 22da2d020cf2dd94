"""A thing: one of a class's concepts, whose real pixels give the class to other images."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...concepts import Concept
from ...concepts.grouping import FEWEST_IN_GROUP, descriptors, groups_of
from ...engine import resized
from ...normalisation import in_eight_bits
from ..detector import feature_maps, local_features
from ..layers import cut_out, fitted_to, painted_out, pasted
from ..novelty import Regions
from ..sample import Batch, Sample
from .cue import Untestable, Words, split
from .learnt import Learnt, lessons, pulls, screened_effect
from .traits import of_own_class

OVER_BUDGET = (
    "the budget for explanations went to the classes that draw the most mistakes. "
    "Audit fewer classes at a time"
)
LARGEST_EXPLANATION, LEAST_PULL = 0.15, 0.5
WORTH_A_DETECTOR = 0.3  # as an effect on the screening images
MOST_CONCEPTS, MOST_DONORS, MOST_SCANNED, COMPARED = 2, 48, 48, 16
# The shares of an image that a thing's object may cover. A middling one must also be on most of
# the class, and be a speck or unlike anything in other classes. Any larger is its subject.
SMALL, MIDDLING = 0.17, 0.28
LARGEST_AT_FIRST_SIGHT = 0.32  # the same by its explanations, before a detector is paid for
MOST_OF_A_CLASS, UNFAMILIAR, SPECK = 0.55, 0.48, 0.075


@dataclass(frozen=True, eq=False, kw_only=True)
class Thing(Learnt):
    """It is pasted where it lay. For the control, that shape is cut from the image's own class.

    Attributes:
        layers: Each donor's thing alone.
        controls: Images of other classes in 8 bits, whose classes are `control_classes`.
        moves: It is pasted anywhere.
    """

    layers: Tensor
    controls: Tensor
    control_classes: Tensor
    moves: bool = False

    kind = "patch"
    words = Words(
        "a thing that recurs",
        "Pasted onto other classes",
        "That shape, cut from their own class,",
        "Crop it out, paint it over, or drop those files.",
    )
    threshold = 0.35
    leaves_seams = True

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Thing"]:
        keys = sample.given(target)[:MOST_SCANNED]
        known: list[Tensor] = []
        for layers in _turning_concepts(sample, target)[:MOST_CONCEPTS]:
            thing = cls(layers=layers, **controls_in(sample, target))
            if screened_effect(sample, target, thing) < WORTH_A_DETECTOR:
                continue
            thing = thing.taught(
                sample, lessons(sample, target), local_features(sample.looks, sample.shape)
            )
            masks = sample.stack(keys, partial(_cover, thing))
            rows = masks.flatten(1).any(1).nonzero()[:, 0].tolist()
            is_known = any(2 * (masks & earlier).sum() > masks.sum() for earlier in known)
            if is_known or len(rows) < FEWEST_IN_GROUP:
                continue
            share, rows = len(rows) / len(keys), rows[:MOST_DONORS]
            donors = [keys[row] for row in rows]
            if not _is_of_the_subject(sample, target, donors, masks[rows], share):
                known.append(masks)
                # A detector's mask holds all of the thing, where an explanation holds just enough.
                layers = cut_out(sample.stack(donors), masks[rows])
                yield replace(thing, layers=layers)

    def add(self, batch: Batch) -> Tensor:
        return pasted(batch.images, self._drawn(batch))

    def control(self, batch: Batch) -> Tensor:
        donors = fitted_to(batch.images, self.controls[of_own_class(self.control_classes, batch)])
        return batch.images.lerp(donors, self.where(batch)[:, None])

    def where(self, batch: Batch) -> Tensor:
        return fitted_to(batch.images, self._drawn(batch)[:, -1])

    def remove(self, batch: Batch) -> Tensor:
        return painted_out(batch.images, _cover(self, batch))

    def for_training(self, sample: Sample) -> "Thing":
        return replace(self, layers=split(self.layers)[0], moves=True)

    def for_retest(self) -> "Thing":
        return replace(self, layers=split(self.layers)[1])

    def _drawn(self, batch: Batch) -> Tensor:
        layers = self.layers[[draw % len(self.layers) for draw in batch.draws]]
        return torch.stack(list(map(_moved, layers, batch.draws))) if self.moves else layers


@dataclass(frozen=True, eq=False, kw_only=True)
class Picked(Thing):
    """A concept that a person has named as a cue. It is tried whatever its size."""

    name: str
    threshold = 0.25
    is_screened = False
    may_be_evidence = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def words(self) -> Words:  # type: ignore[override]
        return Thing.words._replace(noun=self.name)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Picked"]:
        for name, concept in sample.source.changes.items():
            if isinstance(concept, Concept) and concept.target == target:
                layers = _layers_of(concept, name, sample.shape)
                yield cls(name=name, layers=layers, **controls_in(sample, target))

    def once_confirmed(self, sample: Sample, target: int) -> "Picked":
        if self.detector is not None:
            return self
        return self.taught(
            sample, lessons(sample, target), local_features(sample.looks, sample.shape)
        )


def controls_in(sample: Sample, target: int) -> dict:
    keys = sample.screeners(target)
    images = sample.stack(keys, lambda batch: in_eight_bits(batch.images))
    return {"controls": images, "control_classes": torch.tensor([sample.classes[x] for x in keys])}


def _cover(thing: Thing, batch: Batch) -> Tensor:
    return thing.cover(batch.images, batch.looks)


def _turning_concepts(sample: Sample, target: int) -> list[Tensor]:
    """The layers of each group of small explanations that pull other images to their class."""
    if target not in sample.source.to_explain:
        raise Untestable(OVER_BUDGET)
    regions = [
        (key, mask)
        for key, masks in sample.explanations(target).items()
        for mask in masks
        if mask.float().mean() <= LARGEST_EXPLANATION
    ]
    if not regions:
        return []
    keys, masks = [key for key, _ in regions], torch.stack([mask for _, mask in regions])
    layers = cut_out(sample.stack(keys), masks)
    changes = [partial(lambda one, batch: pasted(batch.images, one), x[None]) for x in layers]
    rows = (pulls(sample, target, changes) >= LEAST_PULL).nonzero()[:, 0].tolist()
    keys, masks, layers = [keys[row] for row in rows], masks[rows], layers[rows]
    if len(set(keys)) < FEWEST_IN_GROUP:
        return []
    maps = _maps(sample, keys)
    vectors = torch.cat(list(map(descriptors, maps, masks[:, None])))
    groups = groups_of(vectors, np.array(keys), tells_parts=False)
    if 2 * sum(map(len, groups)) < len(rows):  # a thing of many looks, such as a cat
        groups = [list(range(len(rows)))]
    found = Regions(maps, masks)
    novelty = found.recurrence(keys) - found.likeness(_others_maps(sample, target))
    extents, concepts = found.extents(), []
    for group in groups:  # the less familiar half has less of the subject in it
        newest = sorted(group, key=lambda row: -float(novelty[row]))
        newest = newest[: max(len(group) // 2, FEWEST_IN_GROUP + 1)]
        if extents[newest].median() <= LARGEST_AT_FIRST_SIGHT:
            concepts.append(layers[newest])
    return concepts


def _is_of_the_subject(
    sample: Sample, target: int, keys: Sequence[int], masks: Tensor, share: float
) -> bool:
    """`share` is that of the class which has it."""
    regions = Regions(_maps(sample, keys), masks)
    extent, likeness = regions.extents().median(), regions.likeness(_others_maps(sample, target))
    is_speck = masks.float().mean((1, 2)).median() <= SPECK  # a glare spreads to a pale sky
    is_foreign = share >= MOST_OF_A_CLASS and (is_speck or likeness.median() <= UNFAMILIAR)
    return bool(extent > (MIDDLING if is_foreign else SMALL))


def _maps(sample: Sample, keys: Sequence[int]) -> Tensor:
    features = local_features(sample.looks, sample.shape)
    return sample.stack(keys, lambda batch: feature_maps(batch.images, features, batch.looks))


def _others_maps(sample: Sample, target: int) -> Tensor:
    return _maps(sample, lessons(sample, target)[-COMPARED:])


def _layers_of(concept: Concept, name: str, shape: Sequence[int]) -> Tensor:
    layers = []
    for crop, (_, mask) in zip(concept.crops, concept.members, strict=False):
        if len(crop.pixels) != shape[0]:
            raise ValueError(
                f"The concept {name!r} has {len(crop.pixels)} channels, and the images {shape[0]}."
            )
        image = torch.zeros(shape[0], *mask.shape)
        image[(..., *crop.window)] = crop.pixels / 255
        layer = cut_out(image[None], mask[None])[0]
        layers.append(in_eight_bits(resized(layer / 255, shape[1:])))
    return torch.stack(layers)


def _moved(layer: Tensor, draw: int) -> Tensor:
    """To a random place at which all of it fits."""
    rng, places = random.Random(draw), layer[-1].nonzero()
    spans = zip(places.amin(0).tolist(), places.amax(0).tolist(), layer.shape[1:], strict=True)
    return layer.roll([rng.randint(-low, length - 1 - high) for low, high, length in spans], (1, 2))
