"""One run of the callback: take images, explain them, and agree on the figures."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from rex_captum import ExplanationSet

from .figures import Tally, changed_without_hotspot, share, still_passing
from .inputs.classifier import Classifier
from .loggers import log_pictures, new_folder
from .presentation import Presentation
from .processes import Failed, everywhere
from .sample import Candidate, Sample
from .scopes import Audit, Scope, Survey
from .state import Memory


class Run:
    """Every process must call `begin` and `finish`."""

    scope: Scope

    def __init__(
        self, trainer: Any, classifier: Classifier, sample: Sample, looks: Presentation
    ) -> None:
        self.trainer, self.classifier, self.sample, self.looks = trainer, classifier, sample, looks
        self.failure: str | None = None
        self.seconds = 0.0
        self.sets: dict[str, ExplanationSet] = {}

    @property
    def wants_images(self) -> bool:
        return self.failure is None and not self.sample.is_settled

    def begin(self, audits: bool) -> None:
        parts = self.trainer, self.sample, self._explain, everywhere(self._new_folder)[0]
        self.scope = Audit(*parts, lambda: self.classifier.classes) if audits else Survey(*parts)

    def finish(self, memory: Memory) -> dict[str, float]:
        """The figures, the same on every process, which also leaves the sample's sets in `sets`."""
        start = time.perf_counter()
        candidates = everywhere(self._own_candidates)
        if not self.sample.is_settled:
            self.sample.settle(candidates, self.trainer.global_rank)
        if not self.sample.candidates:
            raise Failed("The validation run gave it no images. Check dataloader_idx.")

        by_rank = everywhere(self.scope.own_sets)
        own = by_rank[self.trainer.global_rank]
        found = {key: each for some in by_rank for key, each in some.items()}
        self.sets = {each.id: found[each.id] for each in self.sample.candidates}
        tally = self.scope.conclude(self.sets)
        retained = everywhere(lambda: still_passing(self.classifier, own, memory))
        reliance = everywhere(
            lambda: changed_without_hotspot(self.classifier, list(own.values()), tally.locations)
        )
        everywhere(lambda: self._draw(tally))
        return tally.figures() | {
            "retained": share(retained),
            "hotspot_reliance": share(reliance),
            "seconds": max(everywhere(lambda: self.seconds + time.perf_counter() - start)),
        }

    def _own_candidates(self) -> list[Candidate]:
        if self.failure is not None:
            raise Failed(self.failure)
        return self.sample.candidates

    def _explain(self, images: Sequence[Tensor], keys: Sequence[str]) -> list[ExplanationSet]:
        bar = self.trainer.progress_bar_callback
        show = self.trainer.is_global_zero and bar is not None and getattr(bar, "is_enabled", True)
        sets = zip(self.classifier.explain(images, show), keys, strict=True)
        return [self.looks.dress(each, key, self.trainer) for each, key in sets]

    def _new_folder(self) -> Path | None:
        if self.looks.dirpath is None or not self.trainer.is_global_zero:
            return None
        return new_folder(self.looks.dirpath, self.looks.prefix, self.trainer)

    def _draw(self, tally: Tally) -> None:
        if self.trainer.is_global_zero:
            pictures = tally.pictures(list(self.sets.values()), self.looks.class_names)
            log_pictures(self.trainer, self.looks.prefix, pictures, tally.counts.elements())
