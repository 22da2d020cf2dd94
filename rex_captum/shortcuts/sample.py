"""A bounded sample of images, as kinds and trials see it. It may lie on several processes."""

import copy
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..concepts import Looks
from ..engine import REFERENCE_IMAGES
from ..loading.datasets import Example, fingerprints
from ..normalisation import Normalisation
from .sources import PIXELS_AT_ONCE, Source
from .subjects import GIVE_SUBJECTS

T = TypeVar("T")
N = TypeVar("N")
LEAST_SIDE = 3
FEWEST_IN_CLASS = 8
SET_ASIDE, SCREENERS, MOST_RANKED = 48, 16, 96
TRIED_FOR_SUBJECTS = 24, 48, 96
LEAST_AGREEMENT = 0.2  # Cohen's kappa. Numbers that agree less with the model are not its classes.


class Batch(NamedTuple):
    """Images for a cue to change.

    Attributes:
        images: Pixels from 0 to 1, (N, C, H, W).
        draws: A random whole number for each, by which to pick its donor or its place.
        classes: Each one's own class.
        inputs: The same images as the model takes them, but that it has its channels at `axis`.
        masks: Each one's subject, where `Sample.with_subjects` has found one.
        looks: The features that the audit has of its images.
    """

    images: Tensor
    draws: list[int]
    classes: list[int]
    keys: list[int]
    inputs: Tensor
    axis: int
    normalisation: Normalisation
    masks: list[Tensor | None]
    looks: Looks

    def subjects(self) -> Tensor:
        """(N, 1, H, W), for images that all have one."""
        return torch.stack(self.masks)[:, None].to(self.images.device)  # type: ignore[arg-type]

    def rows(self, chosen: list[int]) -> "Batch":
        lists = {
            name: [getattr(self, name)[row] for row in chosen]
            for name in ("draws", "classes", "keys", "masks")
        }
        return self._replace(images=self.images[chosen], inputs=self.inputs[chosen], **lists)  # type: ignore[arg-type]


Change = Callable[[Batch], Tensor]


class Sample:
    """Every process must make the same calls. All that they return is the same on each.

    Attributes:
        examples: By key, in a random order, without copies and without those that the model
            fails on.
        read: All examples, with the copies.
        classes: By key, the label if labels are known, and otherwise the prediction.
        spread: The standard deviation of the model's inputs.
    """

    def __init__(
        self, source: Source, keys: Sequence[int], normalisation: Normalisation | None
    ) -> None:
        self.source, self.looks = source, source.subjects.looks
        self._explanations: dict[int, dict[int, Tensor]] = {}
        self._of_model: dict[object, dict[str, Any]] = {}
        self._inputs: dict[int, Tensor] = {}
        self._subjects: dict[int, Tensor | None] = {}
        rows = [row for some in source.gather(lambda: self._read(keys)) for row in some]
        if not rows:
            raise ValueError("There are no images. Pass at least a few of each class.")
        rows.sort(key=lambda row: row[0].key)
        random.Random(source.config.seed).shuffle(rows)  # so that the first few are a fair sample
        examples, contents, shapes, ranges = zip(*rows, strict=True)
        self.shape: tuple[int, ...] = shapes[0]
        if other := next((each for each in shapes if each != self.shape), None):
            raise ValueError(f"Images have the shapes {shapes[0]} and {other}. Resize them to one.")
        if not is_image(self.shape):
            raise ValueError(
                f"Shortcuts are sought in images of {LEAST_SIDE} pixels a side or more, and these "
                f"have the shape {self.shape}. For signals, use REX.explain."
            )
        self.read = list(examples)
        self._contents = {x.key: y for x, y in zip(examples, contents, strict=True)}
        self.examples = {x.key: x for x in dict(zip(contents, examples, strict=True)).values()}
        self._whole: Sample | None = None  # of a part. A change leaves subjects where they are.
        self._draws = {key: draw for draw, key in enumerate(self.examples)}
        low, high, spread = torch.tensor(ranges).unbind(1)
        normalisation = normalisation or Normalisation.guess(low.amin(0), high.amax(0))
        self.normalisation = normalisation.fitting(self.shape[0])
        self._measures: dict[object, dict[str, Any]] = {}
        self._earlier = source.measures.get(self.normalisation, {})
        source.measures.clear()
        source.measures[self.normalisation] = self._measures
        self.spread = float(spread.mean())
        self.has_labels = _are_classes(list(self.examples.values()))
        self.classes = {key: x.class_by(self.has_labels) for key, x in self.examples.items()}

    def _read(self, keys: Sequence[int]) -> list[tuple[Example, str, tuple[int, ...], list]]:
        rows: list[Any] = []
        for examples, images in self.source.classified(keys):
            flat = images.flatten(2).float()
            # Several times faster than aminmax and std along an axis.
            spread = (flat - flat.mean(2, keepdim=True)).norm(dim=2) / math.sqrt(flat.shape[2])
            ranges = torch.stack([flat.amin(2), flat.amax(2), spread], 1).tolist()
            shapes = [tuple(images.shape[1:])] * len(images)
            rows += zip(examples, fingerprints(images), shapes, ranges, strict=True)
            self._inputs |= zip([each.key for each in examples], images.cpu(), strict=True)
        return rows

    def members(self, target: int) -> list[int]:
        return [key for key, each in self.classes.items() if each == target]

    def given(self, target: int) -> list[int]:
        """Those that the model gives the class, whatever their label, then its other members."""
        predicted = [key for key, each in self.examples.items() if each.prediction == target]
        return list(dict.fromkeys(predicted + self.members(target)))

    def is_other(self, key: int, target: int) -> bool:
        return target not in (self.examples[key].prediction, self.classes[key])

    def others(self, target: int) -> list[int]:
        return [key for key in self.examples if self.is_other(key, target)]

    def can_judge(self, target: int) -> bool:
        return min(len(self.given(target)), len(self.others(target))) >= FEWEST_IN_CLASS

    @property
    def set_aside(self) -> list[int]:
        """Images of any class, on which suspects are chosen."""
        return list(self.examples)[-min(SET_ASIDE, len(self.examples) // 3 + 1) :]

    def screeners(self, target: int) -> list[int]:
        """Images of other classes for the same purpose, with their classes in turn."""
        others, by_class = self.others(target), defaultdict(list)
        for key in others[-min(SCREENERS, len(others) // 3 + 1) :]:
            by_class[self.classes[key]].append(key)
        return [key for keys in zip_longest(*by_class.values()) for key in keys if key is not None]

    def explanations(self, target: int) -> dict[int, Tensor]:
        """By key, the masks of some images that get the class. A part has those of its whole."""
        whole = self._whole or self
        if target not in whole._explanations:
            whole._explanations[target] = whole._explained(target)
        return {x: masks for x, masks in whole._explanations[target].items() if x in self.examples}

    def _explained(self, target: int) -> dict[int, Tensor]:
        source = self.source
        given = [key for key, each in self.examples.items() if each.prediction == target]
        known = {key: source.explained[key] for key in given if key in source.explained}
        if (count := source.to_explain.get(target, 0) - len(known)) <= 0:
            return known
        # A strong cue makes the model sure, so the surest images show one that few of them have.
        rest = [key for key in given if key not in known][:MOST_RANKED]
        answers = dict(zip(rest, self.answers(rest, lambda batch: batch.images), strict=True))
        leads = {key: lead_of(each, target) for key, (each,) in answers.items() if each is not None}
        surest = sorted(leads, key=leads.__getitem__, reverse=True)[: count // 2]
        keys = list(dict.fromkeys([*surest, *leads]))[:count]
        reference = self.stack(list(self.examples)[:REFERENCE_IMAGES], lambda batch: batch.inputs)

        def explain(batch: Batch) -> list[Tensor]:
            return source.explanations(batch.inputs, batch.keys, target, reference)

        return known | dict(zip(keys, self.map(keys, explain, PIXELS_AT_ONCE), strict=True))

    def map(
        self, keys: Sequence[int], work: Callable[[Batch], Iterable[T]], pixels: int = 0
    ) -> list[T]:
        """A result for each key, from work on batches of the images on their device."""
        size = max((pixels or self.source.batch_pixels) // math.prod(self.shape[1:]), 1)

        def own() -> dict[int, T]:
            mine = [key for key in keys if key in self._inputs]
            results: dict[int, T] = {}
            for some in (mine[start : start + size] for start in range(0, len(mine), size)):
                results.update(zip(some, work(self._batch(some)), strict=True))
            return results

        results = {key: each for some in self.source.gather(own) for key, each in some.items()}
        return [results[key] for key in keys]

    def stack(self, keys: Sequence[int], work: Change = lambda batch: batch.images) -> Tensor:
        """The same for work that gives a tensor, on the CPU."""
        return torch.stack(self.map(keys, lambda batch: map(torch.clone, work(batch).cpu())))

    def measured(self, keys: Sequence[int], measure: Callable[[Tensor], Tensor]) -> Tensor:
        """The same for a function of the images alone. Every class asks, and every run."""

        def work(batch: Batch, _: object) -> list[list[Tensor]]:
            return [[each.clone()] for each in measure(batch.images).cpu()]

        return torch.stack(self.remembered(keys, [measure], work)[0])

    def remembered(
        self,
        keys: Sequence[int],
        names: Sequence[N],
        work: Callable[[Batch, list[N]], Sequence],
        pixels: int = 0,
        lasts: bool = True,
    ) -> list[list[Any]]:
        """For each name, its value in each image. `work` gives an image's, for the names asked."""
        contents, lacking = self._contents, defaultdict(list)
        measures = self._measures if lasts else self._of_model
        for name in dict.fromkeys(names):
            known, earlier = measures.setdefault(name, {}), self._earlier.pop(name, {})
            known |= {each: earlier[each] for each in earlier.keys() & contents.values()}
            lacking[tuple(key for key in keys if contents[key] not in known)].append(name)
        for new, some in lacking.items():
            rows = self.map(new, lambda batch: work(batch, some), pixels) if new else []  # noqa: B023
            for at, name in enumerate(some):
                measures[name] |= {contents[x]: y[at] for x, y in zip(new, rows, strict=True)}
        return [[measures[name][contents[key]] for key in keys] for name in names]

    def answers(self, keys: Sequence[int], *changes: Change) -> list[tuple[Tensor | None, ...]]:
        """Each image's probabilities under each change, or None where the model fails."""

        def work(batch: Batch) -> Iterable[tuple[Tensor | None, ...]]:
            inputs, count = batch.inputs, len(batch.keys)
            shown = torch.cat([self.normalisation.changed(inputs, each(batch)) for each in changes])
            answers = self.source.answers(shown, batch.keys * len(changes))
            rows = [None if isinstance(each, Exception) else each.clone() for each in answers]
            return [tuple(rows[row::count]) for row in range(count)]

        # Many at once, since each call isolates the model and then makes batches of its own.
        return self.map(keys, work, PIXELS_AT_ONCE)

    def classes_of(self, batch: Batch, change: Change) -> list[list[int | None]]:
        answers = self.source.answers(
            self.normalisation.changed(batch.inputs, change(batch)), batch.keys
        )
        return [[None if isinstance(x, Exception) else int(x.argmax())] for x in answers]

    def predictions(self, keys: Sequence[int], *changes: Change) -> list[tuple[int | None, ...]]:
        rows = self.answers(keys, *changes)
        return [tuple(None if x is None else int(x.argmax()) for x in row) for row in rows]

    def part(self, keys: Iterable[int], changed: Sequence[int], change: Change) -> "Sample":
        """These examples alone, of which some are changed. Their classes stay as they were."""
        part, kept = copy.copy(self), set(keys)
        part._measures, part._earlier, part._of_model = {}, {}, {}
        part._whole = self._whole or self
        part.examples = {key: each for key, each in self.examples.items() if key in kept}
        part.classes, part._inputs = {x: self.classes[x] for x in part.examples}, {**self._inputs}

        def keep(batch: Batch) -> list[int]:
            inputs = self.normalisation.changed(batch.inputs, change(batch))
            part._inputs |= zip(batch.keys, inputs.cpu(), strict=True)
            return batch.keys

        self.map(changed, keep)
        return part

    @cached_property
    def without_subjects(self) -> str | None:
        """Why its images' subjects are not known, if they are not."""
        subjects = self.source.subjects
        for obstacle in filter(None, self.source.gather(lambda: subjects.obstacle(self.shape))):
            return obstacle
        share = 1.0
        for count in TRIED_FOR_SUBJECTS if subjects.least_share else ():
            share = len(self._found(keys := list(self.examples)[:count])) / len(keys)
            if abs(share - subjects.least_share) > 1 / math.sqrt(count):  # two standard errors
                break
        unclear = f"too few images have a subject that stands out. {GIVE_SUBJECTS}"
        return unclear if share < subjects.least_share else None

    def with_subjects(self, keys: Sequence[int]) -> list[int]:
        return [] if self.without_subjects else self._found(keys)

    def subject_share(self, key: int) -> float:
        return 1.0 if (mask := self._subjects[key]) is None else float(mask.float().mean())

    def _found(self, keys: Sequence[int]) -> list[int]:
        def find(batch: Batch) -> list[Tensor | None]:
            rows = [self.examples[key].index for key in batch.keys]
            inputs = batch.inputs.movedim(1, batch.axis)
            return self.source.subjects.masks(inputs, batch.images, rows)

        if new := [key for key in keys if key not in self._subjects]:
            self._subjects.update(zip(new, (self._whole or self).map(new, find), strict=True))
        return [key for key in keys if self._subjects[key] is not None]

    def _batch(self, keys: list[int]) -> Batch:
        inputs = torch.stack([self._inputs[key] for key in keys]).to(self.source.device)
        masks = list(map(self._subjects.get, keys))
        draws, classes = ([each[key] for key in keys] for each in (self._draws, self.classes))
        pixels, axis = self.normalisation.to_pixels(inputs), self.source.axis
        return Batch(
            pixels, draws, classes, keys, inputs, axis, self.normalisation, masks, self.looks
        )


def lead_of(probabilities: Tensor | None, target: int) -> float:
    """By how many logits the class is ahead of every other. NaN where the model failed."""
    if probabilities is None:
        return math.nan
    logits = probabilities.double().clamp(min=1e-30).log().tolist()
    return logits.pop(target) - max(logits)


def is_image(shape: Sequence[int]) -> bool:
    """A signal may come as an image of one row."""
    return len(shape) == 3 and min(shape[1:]) >= LEAST_SIDE


def _are_classes(examples: Sequence[Example]) -> bool:
    """Whether nearly all have labels, which agree with the model beyond chance."""
    known = [each for each in examples if each.label is not None]
    if len(known) < 0.9 * len(examples):
        return False
    labels, predictions = Counter(x.label for x in known), Counter(x.prediction for x in known)
    chance = sum(labels[each] * predictions[each] for each in labels) / len(known) ** 2
    agreement = sum(each.label == each.prediction for each in known) / len(known)
    return agreement - chance > LEAST_AGREEMENT * (1 - chance)
