"""The third stage: hands a run's images to the audit. Each process scans its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from torch import Tensor

from rex_captum import ExplanationSet, shortcuts, targets

from .collecting import Collection
from .inputs.classifier import Classifier, ModelInput
from .processes import gather
from .scan_file import ScanFile
from .selection import Candidate
from .state import Cache

T = TypeVar("T")
LEAST_ROOM = 64  # for the images of one class, and others to try its cues on


class ValidationSource(shortcuts.Source):
    """The images of the commonest shape. Every process must make one.

    Args:
        file: All images, where carriers are to be sought in more than the scanned ones.
        with_overflow: Take the classes that found no room among the scanned too.
        sets: Those that the run has made anyway.
    """

    def __init__(
        self,
        trainer: Any,
        classifier: Classifier,
        collection: Collection,
        file: ScanFile | None,
        cache: Cache,
        with_overflow: bool,
        sets: Iterable[ExplanationSet],
    ) -> None:
        self._trainer, self._classifier, self._file = trainer, classifier, file
        self._positions, scanned = collection.positions, collection.scanned
        self._inputs, self._overflow = scanned.inputs, collection.overflow
        candidates, own = (
            scanned.candidates,
            {x: each.image.shape for x, each in scanned.inputs.items()},
        )
        if with_overflow and (overflow := self._overflow):
            waiting, held = set(collection.waiting), {(x.content, x.position) for x in candidates}
            more = {
                candidate: stored.shape
                for candidate, stored in overflow.entries.items()
                if candidate.class_by(labels=True) in waiting
                and (candidate.content, candidate.position) not in held
            }
            own |= more
            candidates = candidates + sorted(
                chain(*self.gather(lambda: list(more))), key=lambda x: x.rank
            )
        keys = {candidate: key for key, candidate in enumerate(candidates)}
        self._own = {keys[candidate]: candidate for candidate in own}
        by_rank = self.gather(lambda: {keys[candidate]: own[candidate] for candidate in own})
        shapes = {key: shape for some in by_rank for key, shape in some.items()}
        self.shape = Counter(shapes[key] for key in sorted(shapes)).most_common(1)[0][0]
        alike = sorted(key for key in shapes if shapes[key] == self.shape)
        module, config, options = classifier.module, classifier.config, classifier.options
        room = max(scanned.size, LEAST_ROOM)
        super().__init__(module, config, module.device, alike, room, collection.classes)
        self.subjects, self.measures, self.names = cache.subjects, cache.measures, classifier.names
        self.detectors = cache.detectors
        self.changes, self.normalisation = options.cues or {}, options.normalisation
        masks = {found.origin["image"]: found.masks for found in sets if found.is_prediction}
        size = tuple(length for at, length in enumerate(self.shape, 1) if at != self.axis % 4)
        self.explained = {
            key: masks[candidate.id]
            for candidate, key in keys.items()
            if candidate.id in masks and masks[candidate.id].shape[1:] == size
        }
        if isinstance(subjects := self.subjects, shortcuts.SubjectsByRow):
            loaders = [self._positions.loaders[at] for at in {x.loader for x in scanned.candidates}]
            subjects.check_count(*(len(each.dataset) for each in loaders))

    def read(self, keys: Sequence[int]) -> Iterator[tuple[Candidate, Tensor]]:
        for key in filter(self._own.__contains__, keys):
            candidate, given = self._own[key], self._input(key)
            if isinstance(self.subjects, shortcuts.SubjectsByRow):
                candidate = self._positions.certain(candidate)[0]
            has_scores = any(len(x) > 1 and x.isfinite().all() for x in given.answers)
            prediction = candidate.prediction if given.is_exact and has_scores else None
            yield replace(candidate, key=key, prediction=prediction), self._plain(given.image)

    def scan(self) -> Iterator[tuple[Candidate, Tensor]]:
        if (file := self._file) is None:
            return self.read(self.keys)
        return ((each, self._plain(file.read(each).image)) for each in self._alike_in(file))

    def count(self) -> int:
        if (file := self._file) is None:
            return len(self.keys)
        return sum(self.gather(lambda: len(self._alike_in(file))))

    def placed(self, carriers: list[tuple[Any, T]]) -> list[tuple[Any, T]]:
        def place() -> list[tuple[Any, T]]:
            found = {}
            for each, spot in carriers:
                for one in self._positions.certain(each):
                    row = one.loader, one.index, one.index is None and one.key
                    found[row] = replace(one, file=one.name), spot
            return list(found.values())

        return self.gather(place if self._trainer.is_global_zero else list)[0]

    def gather(self, work: Callable[[], T]) -> list[T]:
        return gather(self._trainer, work)

    def probabilities(self, images: Tensor, keys: Sequence[int]) -> Sequence[Tensor]:
        shown = [self._input(x).showing(y, self.axis) for x, y in zip(keys, images, strict=True)]
        return self._classifier.probabilities(shown)

    def explanations(
        self, images: Tensor, keys: Sequence[int], target: int, reference: Tensor
    ) -> list[Tensor]:
        others = list(reference.movedim(1, self.axis))
        classifier = replace(self._classifier, reference=others, fills={})
        classifier.config = self.quick_config
        shown = [self._input(x).showing(y, self.axis) for x, y in zip(keys, images, strict=True)]
        goals = [[targets.Class(target)]] * len(shown)
        return [found.masks for (found,) in classifier.explain(shown, False, goals)]

    def _input(self, key: int) -> ModelInput:
        if (candidate := self._own[key]) in self._inputs:
            return self._inputs[candidate]
        assert self._overflow is not None
        return self._overflow.read(candidate)

    def _alike_in(self, file: ScanFile) -> list[Candidate]:
        return [
            candidate for candidate, stored in file.entries.items() if stored.shape == self.shape
        ]

    def _plain(self, image: Tensor) -> Tensor:
        return (image if image.is_floating_point() else image.float()).movedim(self.axis - 1, 0)
