"""From explanation sets to concepts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from statistics import median
from typing import TypeAlias, TypeVar

import numpy as np
import torch

from ..loading.datasets import fingerprints
from ..normalisation import Channels, Normalisation
from ..results import WHOLE_IMAGE, ExplanationSet
from ..search.rule import Status
from ..targets import Value, Versus
from .concept import ClassTally, Concept, Concepts, Provenance
from .crops import Crop
from .grouping import descriptors, groups_of
from .looks import Looks

T = TypeVar("T")
Indexed: TypeAlias = tuple[int | None, ExplanationSet]  # with its image's index
PER_CLASS = 24
LEAST_SHARE_OF_MISTAKES = 1 / 8
FEWEST_IMAGES = 4  # explained, in a class
MOST_CROPS = 16
MAPS_AT_ONCE = 32
TOO_FEW = f"a class needs {FEWEST_IMAGES} explained images"


def group_concepts(
    sets: Iterable[ExplanationSet],
    *,
    mean: Channels | None = None,
    std: Channels | None = None,
    subjects: bool = True,
    device: torch.device | str = "cpu",
) -> Concepts:
    """The concepts of sets that you already have. A member's index is its set's place in them.

    Args:
        mean: With `std`, the images' normalisation. By default the sets' own, or a guess.
        subjects: False keeps DINOv2 out, so that plain colour and texture serve.
        device: Where DINOv2 runs.
    """
    sets = list(sets)
    for index, found in enumerate(sets):
        if not isinstance(found, ExplanationSet) or not can_be_grouped(found):
            raise ValueError(
                f"Concepts are made of explanation sets of 2-D images, for classes. Item {index} "
                f"is {found!r:.80}. For a model and its images, use find_concepts."
            )
    classes = by_class((index, found.to("cpu")) for index, found in enumerate(sets))
    looks = Looks(uses_dino=subjects is not False)
    return group_classes(classes, looks, Normalisation.given(mean, std), device)


def with_mistakes(items: Sequence[T], is_mistake: Callable[[T], bool], count: int) -> list[T]:
    """The first few, with some of the mistakes among them however rare those are."""
    mistakes = [place for place, item in enumerate(items) if is_mistake(item)]
    first = mistakes[: max(round(LEAST_SHARE_OF_MISTAKES * count), 1)]
    return [items[place] for place in dict.fromkeys([*first, *range(len(items))])][:count]


def by_class(sets: Iterable[Indexed]) -> list[list[Indexed]]:
    """Those that can be grouped."""
    classes = defaultdict(list)
    for index, found in sets:
        if can_be_grouped(found):
            classes[found.target].append((index, found))
    return [classes[target] for target in sorted(classes)]


def can_be_grouped(found: ExplanationSet) -> bool:
    return found.masks.ndim == 3 and not isinstance(found.goal, Value | Versus)


def group_classes(
    classes: Iterable[Sequence[Indexed]],
    looks: Looks,
    normalisation: Normalisation | None,
    device: torch.device | str,
) -> Concepts:
    """Each item has one class's sets. They are needed one class at a time."""
    concepts = Concepts()
    for sets in filter(None, classes):
        evidence = _ClassEvidence(sets, normalisation)
        if evidence.tally(0).explained < FEWEST_IMAGES:
            concepts.left_out.setdefault(TOO_FEW, []).append(evidence.label)
            continue
        obstacles = (looks.obstacle(found.image.shape) for _, found in sets)
        obstacle = next(filter(None, obstacles), None)
        groups = evidence.groups(looks, obstacle is not None, device)
        tally = evidence.tally(grouped=sum(map(len, groups)))
        concepts += [evidence.concept(rows, number, tally) for number, rows in enumerate(groups, 1)]
        concepts.classes.append(tally)
        concepts.plain = concepts.plain or obstacle
    return concepts


class _ClassEvidence:
    """One class's explanations, a row for each. Copies of an image count once."""

    def __init__(self, sets: Sequence[Indexed], normalisation: Normalisation | None) -> None:
        first = sets[0][1]
        self.target, self.label = first.target, first.label or f"class {first.target}"
        self._normalisation = normalisation or Normalisation.given(first.mean, first.std)
        ids = [fingerprints(found.image[None])[0] for _, found in sets]
        unique: dict[tuple[str, object], Indexed] = {}
        for image, (index, found) in zip(ids, sets, strict=True):
            if found.status is not Status.NOT_PREDICTED:
                unique.setdefault((image, found.goal), (index, found))
        self._searched = len({image for image, _ in unique})
        self._sets = [(image, *pair) for (image, _), pair in unique.items() if pair[1].is_explained]
        self._rows = [
            (place, number)
            for place, (_, _, found) in enumerate(self._sets)
            for number in range(len(_telling_masks(found)))
        ]

    def tally(self, grouped: int) -> ClassTally:
        by_image = {image: found for image, _, found in self._sets}.values()
        has_labels = any(x.is_prediction and x.true_target is not None for x in by_image)
        mistakes = sum(found.is_mistake for found in by_image) if has_labels else None
        counts = self._searched, len(by_image), mistakes, len(self._rows)
        return ClassTally(self.target, self.label, *counts, len(self._rows) - grouped)

    def groups(self, looks: Looks, is_plain: bool, device: torch.device | str) -> list[list[int]]:
        sets = [found for _, _, found in self._sets]
        vectors: list[torch.Tensor] = []
        self._normalisation = self._normalisation or _guessed(sets)
        for _, run in groupby(sets, lambda found: found.image.shape):
            alike = list(run)
            for start in range(0, len(alike), MAPS_AT_ONCE):
                some = alike[start : start + MAPS_AT_ONCE]
                maps = looks.maps(torch.stack(list(map(self._pixels, some))).to(device), is_plain)
                vectors += map(descriptors, maps, map(_telling_masks, some))
        images = np.array([self._sets[place][0] for place, _ in self._rows])
        return groups_of(torch.cat(vectors), images, tells_parts=not is_plain)

    def concept(self, rows: list[int], number: int, tally: ClassTally) -> Concept:
        """`rows` have the most typical first."""
        best: dict[str, int] = {}
        for row in rows:
            best.setdefault(self._sets[self._rows[row][0]][0], row)
        members, provenance, crops, areas, confidences = [], [], [], [], []
        for row in dict.fromkeys([*best.values(), *rows]):
            place, at = self._rows[row]
            image, index, found = self._sets[place]
            name = found.name or ("an image" if index is None else f"image {index}")
            truth = found.true_name if found.is_mistake else None
            members.append((index, found.masks[at].clone()))
            provenance.append(Provenance(name, image, at, truth))
            areas.append(float(found.areas[at]))
            confidences.append(float(found.confidences[at]))
            if len(members) <= min(len(best), MOST_CROPS):
                crops.append(Crop.around(self._pixels(found), found.masks[at]))
        return Concept(
            number=number,
            members=members,
            area=median(areas),
            confidence=median(confidences),
            tally=tally,
            provenance=provenance,
            crops=crops,
        )

    def _pixels(self, found: ExplanationSet) -> torch.Tensor:
        assert self._normalisation is not None
        return self._normalisation.fitting(len(found.image)).to_pixels(found.image)


def _telling_masks(found: ExplanationSet) -> torch.Tensor:
    """The first few, since a set has its smallest first."""
    return found.masks[found.areas <= WHOLE_IMAGE]


def _guessed(sets: Sequence[ExplanationSet]) -> Normalisation:
    low = torch.stack([found.image.amin((1, 2)) for found in sets]).amin(0)
    high = torch.stack([found.image.amax((1, 2)) for found in sets]).amax(0)
    return Normalisation.guess(low.float(), high.float())
