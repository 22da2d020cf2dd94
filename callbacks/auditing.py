"""The third stage: hands a run's images to the audit. Each process scans its own."""

import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rex_captum import shortcuts, targets

from .collecting import Collection
from .inputs.classifier import Classifier
from .processes import gather
from .selection import Candidate
from .state import Cache

T = TypeVar("T")


class ScanFile:
    """Where all images wait, in 8 bits and on disk, until it is known what to scan them for."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.entries: list[tuple[Candidate, torch.Size, float, float]] = []

    def add(self, candidate: Candidate, image: Tensor) -> None:
        if image.isfinite().all():
            low, high = map(float, image.aminmax())
            step = (high - low) / 255 or 1
            np.save(self._file, ((image.float() - low) / step).round().byte().numpy())
            self.entries.append((candidate, image.shape, low, step))

    def __iter__(self) -> Iterator[tuple[Candidate, Tensor]]:
        self._file.seek(0)
        for candidate, _, low, step in self.entries:
            yield candidate, torch.from_numpy(np.load(self._file)) * step + low


class ValidationSource(shortcuts.Source):
    """The images of the commonest shape. Every process must make one."""

    def __init__(
        self,
        trainer: Any,
        classifier: Classifier,
        collection: Collection,
        file: ScanFile | None,
        cache: Cache,
    ) -> None:
        self._trainer, self._classifier, self._file = trainer, classifier, file
        self._positions, scanned = collection.positions, collection.scanned
        keys = {each: key for key, each in enumerate(scanned.candidates)}
        self._own = {keys[x]: (x, each) for x, each in scanned.inputs.items()}
        by_rank = self.gather(lambda: {key: x.image.shape for key, (_, x) in self._own.items()})
        shapes = {key: shape for some in by_rank for key, shape in some.items()}
        self.shape = Counter(shapes[key] for key in sorted(shapes)).most_common(1)[0][0]
        alike = sorted(key for key in shapes if shapes[key] == self.shape)
        module, config, options = classifier.module, classifier.config, classifier.options
        super().__init__(module, config, module.device, alike, len(alike), collection.classes)
        self.subjects, self.measures, self.names = cache.subjects, cache.measures, classifier.names
        self.changes, self.normalisation = options.cues or {}, options.normalisation
        if isinstance(subjects := self.subjects, shortcuts.SubjectsByRow):
            loaders = [self._positions.loaders[at] for at in {x.loader for x in scanned.candidates}]
            subjects.check_count(*(len(each.dataset) for each in loaders))
            for key, (each, given) in self._own.items():
                self._own[key] = self._positions.certain(each)[0], given

    def read(self, keys: Sequence[int]) -> Iterator[tuple[Candidate, Tensor]]:
        for key in filter(self._own.__contains__, keys):
            candidate, given = self._own[key]
            has_scores = any(len(x) > 1 and x.isfinite().all() for x in given.answers)
            prediction = candidate.prediction if given.is_exact and has_scores else None
            yield replace(candidate, key=key, prediction=prediction), self._plain(given.image)

    def scan(self) -> Iterator[tuple[Candidate, Tensor]]:
        if self._file is None:
            return self.read(self.keys)
        return ((each, self._plain(x)) for each, x in self._file if x.shape == self.shape)

    def count(self) -> int:
        if (file := self._file) is None:
            return len(self.keys)
        return sum(self.gather(lambda: sum(each[1] == self.shape for each in file.entries)))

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
        shown = [self._own[x][1].showing(y, self.axis) for x, y in zip(keys, images, strict=True)]
        return self._classifier.probabilities(shown)

    def explanations(self, image: Tensor, key: int, target: int, reference: Tensor) -> Tensor:
        others = list(reference.movedim(1, self.axis))
        classifier = replace(self._classifier, reference=others, fills={}, allowance=None)
        classifier.config = self.quick_config
        shown = self._own[key][1].showing(image, self.axis)
        return classifier.explain([shown], False, [[targets.Class(target)]])[0][0].masks

    def _plain(self, image: Tensor) -> Tensor:
        return (image if image.is_floating_point() else image.float()).movedim(self.axis - 1, 0)
