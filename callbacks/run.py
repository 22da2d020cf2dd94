"""One run of the callback: collect, explain, group, audit, measure and publish."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timezone
from itertools import chain
from typing import Any

from rex_captum import ExplanationSet, Findings, shortcuts
from rex_captum.concepts import Concepts, by_class, group_classes
from rex_captum.engine import checked_once
from rex_captum.folder import RunFolder
from rex_captum.storage import Record, summed
from rex_captum.targets import Value

from . import publishing
from .alarm import class_in, classes_to_search, key_of, still_standing
from .auditing import ValidationSource
from .collecting import Collection
from .explaining import Explanations, numbered
from .figures import completed, measure
from .inputs.classifier import ModelInput
from .inputs.recorder import RecordedBatch, Recorder
from .processes import describe, gather
from .scan_file import ScanFile
from .schedule import Schedule
from .selection import Candidate
from .state import Cache, Memory

EXPLAINED_IN_LAST_RUN = 12  # of each class, with those of the sample


class Run:
    """Every process must make the same calls. A stage that fails costs only its own figures.

    Attributes:
        has_sought: It has sought new shortcuts in every class that it scans.
        lacks_full_search: As a fit's last run, it would have to seek them further.
    """

    def __init__(self, trainer: Any, recorder: Recorder, memory: Memory, cache: Cache) -> None:
        self._trainer, self._recorder, self._memory, self._cache = trainer, recorder, memory, cache
        self._classifier, self._options = recorder.classifier, recorder.classifier.options
        self.schedule = schedule = Schedule(trainer, self._options, memory)
        self._is_fit, self._trained = trainer.state.fn == "fit", memory.trained
        # Every image is then explained and saved as its batch goes by.
        self._explains_all = explains_all = schedule.is_due and self._options.num_images is None
        stage, model = trainer.state.fn.value, {"model": type(self._classifier.module).__name__}
        self.when = {"stage": stage, "epoch": trainer.current_epoch, "step": trainer.global_step}
        self._origin = self.when | {"run": self._options.prefix}
        memory.started = memory.started or datetime.now(timezone.utc).isoformat(" ", "microseconds")
        self._record = Record(model=model, settings=asdict(self._classifier.config))
        self._record.training = self._origin | {"started": memory.started}
        self.collection = Collection(trainer, self._classifier, memory, cache, schedule.may_be_last)
        self.explanations = Explanations(trainer, self._classifier, self._origin | model)
        self.findings, self.concepts, self.seconds = Findings(), Concepts(), 0.0
        self.has_sought = self.lacks_full_search = False
        self.figures: dict[str, float] = {}
        self.pictures: dict[str, Any] = {}
        self.failures: dict[str, str] = {}  # by stage
        self._folder: RunFolder | None = None
        self._scan_file = ScanFile() if explains_all and self.collection.scanned.size else None
        if explains_all:
            with self._stage("collect"):
                self._folder = gather(trainer, self._new_folder)[0]

    @property
    def names(self) -> dict[int, str]:
        """Of the classes."""
        return self._classifier.names

    @property
    def measured(self) -> dict[str, float]:
        """The figures for loggers. An all-clear that is only repeated is left to the monitors."""
        is_repeated = self.figures.get("shortcut") == 0 and not self.findings.judged
        return {x: self.figures[x] for x in self.figures if not (is_repeated and x == "shortcut")}

    def needs(self, loader: int, batch_index: int, count: int) -> bool:
        return self._explains_all or self.collection.needs(loader, batch_index, count)

    def take(self, batch: RecordedBatch | None, loader: int, batch_index: int) -> None:
        """Call this after every step. `batch` is None where it was not looked at."""
        candidates: list[Candidate] = []
        if batch is not None:
            with self._stage("collect"):
                candidates = self.collection.take(batch, loader, batch_index)
        if not self._explains_all:
            return
        own = {each: batch.input(row) for row, each in enumerate(candidates) if batch}
        # The reference is what the first batch would be if there were only one process.
        size = getattr(self.collection.positions.loaders[loader], "batch_size", None) or len(own)
        with self._recorder.validated_weights():
            self.explanations.check(own)
            self.explanations.share_reference({x: own[x] for x in own if x.key < size})
            explained = self.explanations.add(own)
        for candidate, sets in explained.items():
            name = f"{candidate.loader}-{candidate.key:07d}"
            for key, each in numbered(name, sets).items():
                if self._folder is not None:
                    self._folder.save_set(key, replace(each, name=each.name or name))
            if self._scan_file is not None and self.collection.task == "scores":
                self._scan_file.add(candidate, own[candidate])
        kept = self.explanations.own.keys() & self.collection.sample.inputs.keys()
        self.explanations.own = {each: self.explanations.own[each] for each in kept}

    def finish(self, is_last: bool) -> None:
        """Fills `figures`, which are the same on every process."""
        trainer, sample, seeks = (
            self._trainer,
            self.collection.sample,
            self.schedule.seeks or is_last,
        )
        with self._working():
            with self._stage("collect"):
                if self._explains_all:  # for a process that had no batch
                    self.explanations.share_reference({})
                self.collection.settle(self.failures.get("collect"))
                gather(trainer, lambda: self.explanations.check(sample.inputs))
                self.collection.remember(seeks)
            if not self.failures:
                with self._stage("explain"):
                    self.explanations.settle(sample)
                    self.figures |= self.explanations.tally.figures()
                with self._stage("group"):
                    self.figures |= gather(trainer, self._group)[0]
                with self._stage("audit"):
                    self._audit(seeks, is_last)
                with self._stage("measure"):
                    self._measure()
                with self._stage("publish"):
                    gather(trainer, self._publish)
        if self._is_fit:
            memory, passes = (
                self._memory,
                sum(gather(trainer, lambda: self._classifier.meter.passes)),
            )
            memory.trained_at_run, memory.run_passes = self._trained, passes
            if self.has_sought and self.findings.judged:
                memory.trained_at_search, memory.search_passes = self._trained, passes

    def seek_in_full(self) -> None:
        """For a finished run that has turned out to be the fit's last."""
        with self._working():
            with self._stage("audit"):
                self._audit(seeks=True, is_last=True)
            with self._stage("publish"):
                gather(self._trainer, self._publish)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """On the weights that were validated. Afterwards the figures are complete."""
        start = time.perf_counter()
        with self._recorder.validated_weights(), checked_once():
            yield
        self.seconds += time.perf_counter() - start
        seconds = max(gather(self._trainer, lambda: self.seconds))
        self.figures |= {"seconds": seconds, "failed": float(bool(self.failures))}
        self.figures = completed(self.figures, self._memory.last_fitted if self._is_fit else {})

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[name] = describe(error)

    def _group(self) -> dict[str, float]:
        """Only the first process has the concepts, and it gives their figure."""
        if not self._trainer.is_global_zero:
            return {}
        rows = {candidate.id: candidate.index for candidate in self.collection.sample.candidates}
        sets = [(rows.get(x.origin["image"]), x) for x in self.explanations.sets.values()]
        looks, device = self._cache.subjects.looks, self._classifier.module.device
        self.concepts = group_classes(by_class(sets), looks, self._options.normalisation, device)
        grouped = len(self.concepts.classes)
        return {"concepts": len(self.concepts) / grouped} if grouped else {}

    def _audit(self, seeks: bool, is_last: bool) -> None:
        collection, memory, known = self.collection, self._memory, self._cache.shortcuts
        goals = [found.goal for found in self.explanations.sets.values()]
        # A regressor's outputs are no classes.
        if not collection.scanned.candidates or any(isinstance(goal, Value) for goal in goals):
            return
        images = collection, self._scan_file, self._cache
        sets = self.explanations.sets.values()
        source = ValidationSource(self._trainer, self._classifier, *images, is_last, sets)
        if self._is_fit:
            source.explained_in_class = EXPLAINED_IN_LAST_RUN if is_last else 0
        if not shortcuts.is_image(source.shape):
            return
        earlier, sought = list(chain(*known.values())), None if seeks else self._suspected_classes()
        self.lacks_full_search = not (is_last or (seeks and not collection.waiting))
        self.findings = shortcuts.audit(source, collection.occurring, earlier, sought)
        self.has_sought = seeks
        standing = still_standing(memory.standing if self._is_fit else {}, self.findings)
        if self._is_fit:
            memory.standing = standing
            for key in map(key_of, self.findings):
                known[key] = [finding for finding in self.findings if key_of(finding) == key]
        if standing or self.findings.judged:
            self.figures["shortcut"] = max(standing.values(), default=0.0)

    def _suspected_classes(self) -> set[int]:
        """Where to seek between the full searches."""
        sample, memory = list(self.explanations.sets.values()), self._memory
        arguments = self._classifier, self._own_sets(), sample, memory
        turning = set(chain(*gather(self._trainer, lambda: classes_to_search(*arguments))))
        # A checkpoint holds no pixels, so after a resume a finding has to be made again.
        lost = set(map(class_in, memory.standing.keys() - self._cache.shortcuts.keys()))
        return turning - set(map(class_in, memory.standing)) | lost

    def _own_sets(self) -> list[tuple[ModelInput, ExplanationSet]]:
        """Those of the sample that are on this process, each with its input."""
        inputs, own = self.collection.sample.inputs, self.explanations.own
        return [(inputs[image], found) for image in inputs for found in own.get(image, ())]

    def _measure(self) -> None:
        explained = self.explanations
        if not (sets := list(explained.sets.values())):
            return
        # The search has fitted its masks to the reference, so those would flatter it.
        fresh = [each for each in sets if each.origin["image"] not in (explained.reference or {})]
        donors = fresh if len({each.goal for each in fresh}) > 1 else sets
        own = self._own_sets()
        arguments = self._classifier, own, donors, self._memory, explained.tally.locations
        by_rank = gather(self._trainer, lambda: measure(*arguments))
        luck = summed(pair for each in by_rank for pair in each.luck)
        retained = summed((x, (passed, 1)) for each in by_rank for x, passed in each.retained)
        self._record.totals |= {"luck": luck, "retained": retained}
        changed = [(one, 1) for each in by_rank for one in each.hotspot_reliance]
        shares = {"luck": luck.values(), "retained": retained.values(), "hotspot_reliance": changed}
        for name, counts in shares.items():
            if tried := sum(of for _, of in counts):
                self.figures[name] = sum(some for some, _ in counts) / tried
        self._memory.remember(explained.sets)

    def _new_folder(self) -> RunFolder | None:
        if (dirpath := self._options.dirpath) is None or not self._trainer.is_global_zero:
            return None
        folder = RunFolder(publishing.new_folder(os.path.expanduser(dirpath), self._origin))
        folder.save_record(self._record)
        return folder

    def _publish(self) -> None:
        explained, record, names = self.explanations, self._record, self._classifier.names
        if not self._trainer.is_global_zero:
            return
        if sets := list(explained.sets.values()):
            self.pictures = publishing.pictures_of(
                explained.tally, sets, names, self.findings, self.concepts
            )
        self._folder = self._folder or self._new_folder()
        if folder := self._folder:
            for key, each in () if self._explains_all else explained.sets.items():
                folder.save_set(key, each)
            folder.save_concepts(self.concepts)
            if self.findings.images:
                folder.save_findings(self.findings, record)
            pairs = self.collection.counts.elements()
            right = ((x, (x == said, 1)) for x, said in pairs if x is not None and said is not None)
            record.totals |= {"accuracy": summed(right), "sets": explained.tally.counts.total()}
            causes = explained.skipped | {f"the {x} stage": y for x, y in self.failures.items()}
            record.failures = [{"file": x, "status": "failed", "error": causes[x]} for x in causes]
            folder.save_record(record)
        publishing.save_pictures(self._trainer, self._origin, self.pictures)
