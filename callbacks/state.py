"""What the callback carries from one run to the next, into checkpoints and out of workers."""

import copy
import json
import multiprocessing
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from rex_captum import Concepts, ExplanationSet, Findings
from rex_captum.engine import Pattern
from rex_captum.shortcuts import Shortcut, Subjects
from rex_captum.storage import STATE, atomic_write, pack_bits, read_state, unpack_bits
from rex_captum.targets import Class, Label, Side, Target, from_plain, to_plain

from .inputs.classifier import ModelInput
from .positions import RowsByContent
from .processes import kinds_of
from .selection import Candidate


@dataclass
class Cache:
    """What lasts for one call of the Trainer, and is never saved."""

    subjects: Subjects = field(default_factory=Subjects)
    inputs: dict[Candidate, ModelInput] = field(default_factory=dict)  # for those that stay away
    measures: dict[object, Any] = field(default_factory=dict)  # of the scanned images
    detectors: dict[object, Any] = field(default_factory=dict)  # of stock changes
    told: set[str] = field(default_factory=set)  # what the log is to say only once
    shortcuts: dict[str, list[Shortcut]] = field(default_factory=dict)  # to retest, by `key_of`
    scanned: list[dict[str, Any]] = field(default_factory=list)
    datasets: dict[tuple[int, int], RowsByContent] = field(default_factory=dict)


class Recalled(NamedTuple):
    """A set of the previous run."""

    masks: Tensor
    goal: Target
    fill: float | Pattern  # if that was measured


@dataclass
class Memory:
    """What a checkpoint holds. That is no pixels. docs/saved-format.md describes it."""

    runs: int = 0  # validation runs of fit, skipped ones included
    sample: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    fit_start: int = 0  # where this fit's runs begin in the history
    previous: dict[str, dict[str, Any]] = field(default_factory=dict)
    announced: list[str] = field(default_factory=list)  # the kind and class of each shortcut
    standing: dict[str, float] = field(default_factory=dict)  # flips, of those not cleared since
    started: str | None = None  # which tells one training's saved sets from another's
    next_class: int = 0  # whose turn it is to be scanned
    # In passes: the training so far, the same at the latest run and search, and what those cost.
    trained: int = 0
    trained_at_run: int = 0
    trained_at_search: int = 0
    run_passes: int = 0
    search_passes: int = 0

    @property
    def last_fitted(self) -> dict[str, Any]:
        runs = reversed(self.history[self.fit_start :])
        return next((run for run in runs if run["stage"] == "fit"), {})

    def for_new_fit(self) -> "Memory":
        return Memory(history=self.history, fit_start=len(self.history))

    def remember(self, sets: Mapping[str, ExplanationSet]) -> None:
        self.previous = {
            key: {
                "target": each.target,
                "goal": to_plain(each.goal),
                "shape": list(each.masks.shape),
                "masks": pack_bits(each.masks.numpy()),
                "fill": each.origin.get("pattern") or each.flat_fill or 0.0,
            }
            for key, each in sets.items()
            if each.is_explained
        }

    def recall(self, image: str, size: Sequence[int], goal: Target | None) -> Iterator[Recalled]:
        """The image's previous sets, at its size now. `goal` tells their kind, if they do not."""
        for key, stored in self.previous.items():
            if key.partition(".")[0] == image:
                bits = torch.from_numpy(unpack_bits(stored["masks"], stored["shape"]))
                masks = interpolate(bits[None].float(), size, mode="nearest-exact")[0].bool()
                fill = Pattern(*fill) if isinstance(fill := stored["fill"], list) else fill
                if stored["goal"] is not None:
                    yield Recalled(masks, from_plain(stored["goal"]), fill)
                elif isinstance(goal, Class | Label | Side):  # only its number is known
                    yield Recalled(masks, replace(goal, index=stored["target"]), fill)

    def to_state(self) -> dict[str, Any]:
        return copy.deepcopy({"version": STATE.version, **vars(self)})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Memory":
        state = copy.deepcopy(read_state(state))
        return cls(**{each.name: state[each.name] for each in fields(cls) if each.name in state})


class Handover:
    """Brings results home from a spawned process, of which Lightning returns only weights.

    They go through a private folder, which exists only while it holds something.
    """

    def __init__(self) -> None:
        self._folder = Path(tempfile.gettempdir(), f"rex-captum-{uuid.uuid4().hex}")
        self._is_in_worker = False
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def begin(self, trainer: Any) -> None:
        self._is_in_worker = "_MultiProcessingLauncher" in kinds_of(trainer.strategy.launcher)

    def put(
        self,
        trainer: Any,
        state: dict[str, Any],
        sets: list[ExplanationSet],
        findings: Findings,
        concepts: Concepts,
    ) -> None:
        if self._is_in_worker and trainer.local_rank == 0:
            self._folder.mkdir(0o700, exist_ok=True)
            for number, each in enumerate(sets):
                each.save(self._folder / str(number))
            findings.save(self._folder / "findings")
            concepts.save(self._folder / "concepts")
            with atomic_write(self._folder / "state") as file:
                file.write(json.dumps([state, len(sets)]).encode())

    def take(self) -> tuple[dict[str, Any], list[ExplanationSet], Findings, Concepts] | None:
        """What a worker left. A later worker, which a fork gives no news, may read it too."""
        if self._is_in_worker or not (self._folder / "state").exists():
            return None
        state, count = json.loads((self._folder / "state").read_bytes())
        sets = [ExplanationSet.load(self._folder / str(number)) for number in range(count)]
        findings = Findings.load(self._folder / "findings")
        concepts = Concepts.load(self._folder / "concepts")
        if multiprocessing.parent_process() is None:
            shutil.rmtree(self._folder)
        return state, sets, findings, concepts


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
