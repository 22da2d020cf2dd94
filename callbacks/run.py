"""One run of the callback: collect, explain, audit, measure and publish."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from rex_captum import Findings, shortcuts
from rex_captum.engine import checked_once
from rex_captum.folder import RunFolder
from rex_captum.storage import Record, summed
from rex_captum.targets import Value

from . import publishing
from .auditing import ScanFile, ValidationSource
from .collecting import Collection
from .explaining import Explanations, allowance, numbered
from .figures import completed, measure
from .inputs.recorder import RecordedBatch, Recorder
from .processes import describe, gather
from .selection import Candidate
from .state import Cache, Memory

MOST_NAMED = 20  # skipped images, in one message


class Run:
    """Every process must make the same calls. A stage that fails costs only its own figures.

    Args:
        explains_all: Explain and save every image as its batch goes by, and not only a sample.
    """

    def __init__(
        self, trainer: Any, recorder: Recorder, memory: Memory, cache: Cache, explains_all: bool
    ) -> None:
        self._trainer, self._recorder, self._memory, self._cache = trainer, recorder, memory, cache
        self._classifier, self._options = recorder.classifier, recorder.classifier.options
        self._classifier.fills, self._explains_all = dict(memory.fills), explains_all
        stage, model = trainer.state.fn.value, {"model": type(self._classifier.module).__name__}
        self.when = {"stage": stage, "epoch": trainer.current_epoch, "step": trainer.global_step}
        self._origin = self.when | {"run": self._options.prefix}
        memory.started = memory.started or datetime.now(timezone.utc).isoformat(" ", "microseconds")
        self._record = Record(model=model, settings=asdict(self._classifier.config))
        self._record.training = self._origin | {"started": memory.started}
        self.collection = Collection(trainer, self._classifier, memory, cache)
        self.explanations = Explanations(trainer, self._classifier, self._origin | model, memory)
        self.findings, self.seconds = Findings(), 0.0
        self.figures: dict[str, float] = {}
        self.pictures: dict[str, Any] = {}
        self.failures: dict[str, str] = {}  # by stage
        self._folder: RunFolder | None = None
        self._scan_file = ScanFile() if explains_all and self.collection.scanned.size else None
        if explains_all:
            with self._stage("collect"):
                self._folder = gather(trainer, self._new_folder)[0]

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
            self.explanations.share_reference({x: own[x] for x in own if x.key < size})
            self.explanations.check(own)
            explained = self.explanations.add(own)
        for candidate, sets in explained.items():
            name = f"{candidate.loader}-{candidate.key:07d}"
            for key, each in numbered(name, sets).items():
                if self._folder is not None:
                    self._folder.save_set(key, replace(each, name=each.name or name))
            if self._scan_file is not None and self.collection.task == "scores":
                self._scan_file.add(candidate, own[candidate].image)
        kept = self.explanations.own.keys() & self.collection.sample.inputs.keys()
        self.explanations.own = {each: self.explanations.own[each] for each in kept}

    def finish(self, is_last: bool) -> None:
        """Fills `figures`, which are the same on every process."""
        start, trainer, sample = time.perf_counter(), self._trainer, self.collection.sample
        with self._recorder.validated_weights(), checked_once():
            with self._stage("collect"):
                if self._explains_all:  # for a process that had no batch
                    self.explanations.share_reference({})
                self.collection.settle(self.failures.get("collect"))
                gather(trainer, lambda: self.explanations.check(sample.inputs))
                self.collection.remember()
            if not self.failures:
                with self._stage("explain"):
                    passes = allowance(trainer, self._memory, sample.size, is_last)
                    self._classifier.allowance = passes
                    self.explanations.settle(sample)
                    self.figures |= self.explanations.tally.figures()
                with self._stage("audit"):
                    self._audit()
                with self._stage("measure"):
                    self._measure()
                with self._stage("publish"):
                    gather(trainer, self._publish)
        seconds = max(gather(trainer, lambda: self.seconds + time.perf_counter() - start))
        last = self._memory.last_fitted if self.when["stage"] == "fit" else {}
        self.figures |= {"seconds": seconds, "failed": float(bool(self.failures))}
        self.figures = completed(self.figures, last)

    def news(self) -> Iterator[str]:
        """What the log should say, and has not said before."""
        for stage, cause in self.failures.items():
            yield f"failed to {stage}, and logs the worst value of each figure it lacks. {cause}"
        if (skipped := self.explanations.skipped) and self.explanations.sets:
            named = "".join(f"\nSkipped {x}: {skipped[x]}" for x in islice(skipped, MOST_NAMED))
            yield f"could not explain {len(skipped)} images.{named}"
        for each in (findings := self.findings):
            if (key := f"{each.kind} {each.target}") not in self._memory.announced:
                self._memory.announced.append(key)
                yield f"found a shortcut. {each}"
        untested = {each.reason for each in findings.checks if each.verdict == "untested"}
        if findings.images and (reasons := (untested | {""}) - self._cache.told):
            self._cache.told |= reasons
            yield "\n".join([f"looked for shortcuts. {findings.checked}", *findings.notes])

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[name] = describe(error)

    def _audit(self) -> None:
        goals = [each.goal for each in self.explanations.sets.values()]
        # A regressor's outputs are no classes.
        if not self.collection.scanned.candidates or any(isinstance(x, Value) for x in goals):
            return
        images = self.collection, self._scan_file
        source = ValidationSource(self._trainer, self._classifier, *images, self._cache)
        if shortcuts.is_image(source.shape):
            self.findings = shortcuts.audit(source, self.collection.occurring)
        # A shortcut that was there is gone only once it has been cleared.
        doubted = {f"{x.kind} {x.target}" for x in self.findings.checks if x.verdict == "untested"}
        if self.findings or (self.findings.judged and doubted.isdisjoint(self._memory.announced)):
            self.figures["shortcut"] = max((x.flips or 0.0 for x in self.findings), default=0.0)

    def _measure(self) -> None:
        explained, inputs = self.explanations, self.collection.sample.inputs
        if not (sets := list(explained.sets.values())):
            return
        own = [(inputs[x], each) for x in inputs for each in explained.own[x]]
        # The search has fitted its masks to the reference, so those would flatter it.
        fresh = [each for each in sets if each.origin["image"] not in (explained.reference or {})]
        donors = fresh if len({each.goal for each in fresh}) > 1 else sets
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
        self._memory.fills = self._classifier.fills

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
            self.pictures = publishing.pictures_of(explained.tally, sets, names, self.findings)
        if folder := self._folder or self._new_folder():
            for key, each in () if self._explains_all else explained.sets.items():
                folder.save_set(key, each)
            if self.findings.images:
                folder.save_findings(self.findings, record)
            pairs = self.collection.counts.elements()
            right = ((x, (x == said, 1)) for x, said in pairs if x is not None and said is not None)
            record.totals |= {"accuracy": summed(right), "sets": explained.tally.counts.total()}
            causes = explained.skipped | {f"the {x} stage": y for x, y in self.failures.items()}
            record.failures = [{"file": x, "status": "failed", "error": causes[x]} for x in causes]
            folder.save_record(record)
        publishing.save_pictures(self._trainer, self._origin, self.pictures)
