"""The first stage: says who each validation image is, and keeps those that the others need."""

from collections import Counter
from dataclasses import replace
from typing import Any

from torch import Tensor

from rex_captum.loading.batches import Images, LabelColumn
from rex_captum.loading.datasets import class_folders, file_in, fingerprints

from .alarm import class_in
from .inputs.classifier import Classifier
from .inputs.recorder import RecordedBatch
from .options import DEFAULT_SAMPLE
from .positions import Positions
from .processes import Failed, gather
from .scan_file import ScanFile
from .selection import Candidate, Selection, in_turn, over_classes
from .state import Cache, Memory

LEAST_IN_CLASS, BLOCK = 12, 16  # where classes cannot all have the first, some get the second


class Collection:
    """The images of one run.

    Attributes:
        sample: Those to explain.
        scanned: Those to look for shortcuts in. Where not every class fits, classes take turns,
            and any that has had a shortcut comes first.
        overflow: Where classes take turns and the run may be a fit's last, some of every class.
        counts: Of all that were looked at, by label and prediction.
    """

    def __init__(
        self, trainer: Any, classifier: Classifier, memory: Memory, cache: Cache, may_be_last: bool
    ) -> None:
        self._trainer, self._classifier = trainer, classifier
        self._memory, self._cache = memory, cache
        options, self._labels = classifier.options, LabelColumn()
        self.positions = Positions(trainer, options.batch_fn, cache.datasets)
        self.counts: Counter[tuple[int | None, int | None]] = Counter()
        self.classes, self.task = 0, "scores"
        # Other stages may have other data, in which a position means nothing.
        self._is_fit, knows = trainer.state.fn == "fit", self.positions.knows
        sample, scanned = (
            [x if self._is_fit and knows(x["place"]) else x | {"place": None} for x in some]
            for some in (memory.sample, cache.scanned)
        )
        self.sample = Selection(options.num_images or DEFAULT_SAMPLE, over_classes, sample)
        self._suspected, self._first = set(map(class_in, memory.announced)), memory.next_class
        size = 0 if classifier.config.multilabel else options.scan_images
        self.scanned = Selection(size, in_turn(self._place), scanned)
        self.overflow = ScanFile() if may_be_last and size else None
        self._in_overflow: Counter[int] = Counter()

    def needs(self, loader: int, batch_index: int, count: int) -> bool:
        positions = self.positions.of(loader, batch_index, count)
        return self.sample.needs(positions) or self.scanned.needs(positions)

    def take(self, batch: RecordedBatch, loader: int, batch_index: int) -> list[Candidate]:
        """The batch's candidates, without the padding that DDP adds."""
        self.classes, self.task = batch.classes, batch.task
        candidates = list(map(self.sample.recognised, self._identified(batch, loader, batch_index)))
        self.counts.update((each.label, each.prediction) for each in candidates)
        self.sample.offer(candidates, batch.input)
        if batch.task != "scores":
            self.scanned.size = 0
        self.scanned.offer(list(map(self.scanned.recognised, candidates)), batch.input)
        self._keep_in_overflow(candidates, batch)
        alike = None, loader, batch.images.shape[1:]
        stale = [
            (replace(each, is_stale=True), replace(old, answers=[]))
            for each, old in self._cache.inputs.items()
            if (each.position, each.loader, old.image.shape) == alike
        ]
        self.sample.offer([each for each, _ in stale], lambda at: stale[at][1])
        return candidates

    def settle(self, failure: str | None) -> None:
        """Agrees with the other processes, unless any has had a failure."""

        def own() -> tuple[Any, ...]:
            if failure is not None:
                raise Failed(failure)
            return self.sample.candidates, self.scanned.candidates, self.counts, self.classes

        sample, scanned, counts, classes = zip(*gather(self._trainer, own), strict=True)
        self.sample.settle(sample, self._trainer.global_rank)
        self.scanned.settle(scanned, self._trainer.global_rank)
        self.counts, self.classes = sum(counts, Counter()), max(classes)
        if not self.counts:
            raise Failed("The validation run gave it no images. Check dataloader_idx.")

    @property
    def waiting(self) -> list[int]:
        """The classes whose images found no room among the scanned."""
        held = Counter(each.class_by(labels=True) for each in self.scanned.candidates)
        return [x for x, count in self.occurring.items() if held[x] < min(count, self._block)]

    @property
    def occurring(self) -> Counter[int]:
        """How many images each class has."""
        classes = (said if label is None else label for label, said in self.counts.elements())
        return Counter(each for each in classes if each is not None)

    def remember(self, has_sought: bool) -> None:
        """What the next run of this fit keeps to."""
        if not self._is_fit:
            return
        waiting = self.waiting
        if has_sought:
            self._memory.next_class = min(waiting, key=lambda x: self._place(x, 0), default=0)
        self._memory.sample = self.sample.saved()
        self._cache.scanned = [] if waiting else self.scanned.saved()
        # A shuffled loader that is cut short shows other images each time.
        limit = self._trainer.limit_val_batches
        is_partial = (type(limit), limit) != (float, 1) and self._classifier.options.num_images
        self._cache.inputs = self.sample.inputs if is_partial else {}

    @property
    def _block(self) -> int:
        """How many images of one class are scanned before the next class gets any."""
        return BLOCK if self.classes * LEAST_IN_CLASS > self.scanned.size else 1

    def _keep_in_overflow(self, candidates: list[Candidate], batch: RecordedBatch) -> None:
        if self.overflow is None or not self.scanned.size or self._block < BLOCK:
            return
        for row, candidate in enumerate(candidates):
            if self._in_overflow[target := candidate.class_by(labels=True)] < BLOCK:
                self._in_overflow[target] += 1
                self.overflow.add(candidate, batch.input(row))

    def _place(self, target: int, count: int) -> tuple[int, bool, bool, int]:
        turn = target not in self._suspected, target < self._first, target
        return count * (count >= self._block), *turn

    def _identified(self, batch: RecordedBatch, loader: int, batch_index: int) -> list[Candidate]:
        (raw, numbers, files), count = batch.parts, len(batch.images)
        ids = fingerprints(batch.images)
        contents = ids if _are_equal(raw, batch.images) else fingerprints(raw)
        positions = self.positions.of(loader, batch_index, count)
        dataset = getattr(self.positions.loaders[loader], "dataset", None)
        if len(folders := class_folders(dataset) or []) == batch.classes > 0:
            self._classifier.names = self._classifier.names or dict(enumerate(folders))
        has_classes = batch.task == "scores" and not self._classifier.config.multilabel
        predictions: Any = batch.predictions or [None] * count
        labels = self._labels.labels(numbers, predictions, batch.classes * has_classes)
        keys = self.positions.next_keys(loader, count)
        candidates = []
        for row, (key, position) in enumerate(zip(keys, positions, strict=False)):
            index = position and position[2]
            file = files[row] if files else None if index is None else file_in(dataset, index)
            candidates.append(
                Candidate(
                    key,
                    index,
                    file,
                    labels[row],
                    predictions[row],
                    id=ids[row],
                    content=contents[row],
                    loader=loader,
                    position=position,
                )
            )
        return candidates


def _are_equal(one: Images, two: Images) -> bool:
    if isinstance(one, Tensor) and isinstance(two, Tensor):
        return one.dtype == two.dtype and one.equal(two)
    return False
