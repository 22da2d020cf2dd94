"""One run of the callback: take images, explain them, and agree on the figures."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from rex_captum import ExplanationSet
from rex_captum.storage import SUFFIX
from rex_captum.tiles import checked_colours

from .classifier import Classifier
from .figures import Tally, changed_without_hotspot, share, still_passing
from .memory import Memory
from .ranks import Failed, everywhere, positions
from .sampling import Candidate, Sample, fingerprints
from .writers import log_pictures, moment_of, new_folder


@dataclass(frozen=True)
class Presentation:
    """How sets are named, coloured and stored."""

    prefix: str
    dirpath: Path | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    class_names: Sequence[str] | None

    def check(self, channels: int, classes: int) -> None:
        if self.mean is not None:
            checked_colours(self.mean, self.std, channels)
        if self.class_names is not None and len(self.class_names) != classes:
            raise ValueError(
                f"class_names has {len(self.class_names)} names, but the model has {classes} "
                "classes. Give one for each."
            )


class Survey:
    """Explains a sample at the end of a validation run. Every process must call `finish`."""

    def __init__(
        self, trainer: Any, classifier: Classifier, sample: Sample, looks: Presentation
    ) -> None:
        self.trainer, self.classifier, self.sample, self.looks = trainer, classifier, sample, looks
        self.failure: str | None = None
        self.seconds = 0.0
        self.folder: Path | None = None
        self.sets: dict[str, ExplanationSet] = {}

    @property
    def wants_images(self) -> bool:
        return self.failure is None and not self.sample.is_settled

    def begin(self) -> None:
        """Every process must call this too."""

    def take(self, images: Tensor, labels: list[int] | None, loader: int) -> None:
        candidates = _candidates(images, labels, loader)
        for place in self.sample.offer(candidates):
            self.sample.kept[candidates[place].id] = images[place].to("cpu", copy=True)

    def finish(self, memory: Memory) -> dict[str, float]:
        """The figures, the same on every process, which also leaves the sample's sets in `sets`."""
        start = time.perf_counter()
        candidates = everywhere(self._own_candidates)
        if not self.sample.is_settled:
            self.sample.settle(candidates, self.trainer.global_rank)
        if not self.sample.candidates:
            raise Failed("The validation run gave it no images. Check dataloader_idx.")

        by_rank = everywhere(self._own_sets)
        own = by_rank[self.trainer.global_rank]
        found = {key: each for some in by_rank for key, each in some.items()}
        self.sets = {each.id: found[each.id] for each in self.sample.candidates}
        tally = self._tally()
        retained = everywhere(lambda: still_passing(self.classifier, own, memory))
        locations = tally.hotspot.locations
        reliance = everywhere(
            lambda: changed_without_hotspot(self.classifier, list(own.values()), locations)
        )
        self._save_sample()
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

    def _own_sets(self) -> dict[str, ExplanationSet]:
        keys = sorted(self.sample.kept, key=lambda key: self.sample.kept[key].shape)
        sets = self._explain([self.sample.kept[key] for key in keys], keys)
        return dict(zip(keys, sets, strict=True))

    def _explain(self, images: Sequence[Tensor], keys: Sequence[str]) -> list[ExplanationSet]:
        trainer, looks = self.trainer, self.looks
        bar = trainer.progress_bar_callback
        show = trainer.is_global_zero and bar is not None and getattr(bar, "is_enabled", True)
        moment = {"run": looks.prefix, **moment_of(trainer)}
        sets = []
        for key, each in zip(keys, self.classifier.explain(images, show), strict=True):
            label = str(looks.class_names[each.target]) if looks.class_names else None
            origin = moment | {"image": key}
            sets.append(replace(each, label=label, mean=looks.mean, std=looks.std, origin=origin))
        return sets

    def _tally(self) -> Tally:
        tally = Tally(max(each.target for each in self.sets.values()) + 1)
        tally.update(list(self.sets.values()))
        return tally

    def _make_folder(self) -> None:
        def make() -> Path | None:
            if self.looks.dirpath is None or not self.trainer.is_global_zero:
                return None
            return new_folder(self.looks.dirpath, self.looks.prefix, self.trainer)

        self.folder = everywhere(make)[0]

    def _save_sample(self) -> None:
        def save() -> None:
            if self.folder is not None and self.trainer.is_global_zero:
                for key, each in self.sets.items():
                    each.save(self.folder / f"{key}{SUFFIX}")

        self._make_folder()
        everywhere(save)

    def _draw(self, tally: Tally) -> None:
        if self.trainer.is_global_zero:
            pictures = tally.pictures(list(self.sets.values()), self.looks.class_names)
            log_pictures(self.trainer, self.looks.prefix, pictures, tally.counts.elements())


class Audit(Survey):
    """Explains and saves every image as its batch goes by. It keeps a sample of the sets."""

    def begin(self) -> None:
        self.tally: Tally | None = None
        self.taken: Counter[int] = Counter()
        self._make_folder()

    def take(self, images: Tensor, labels: list[int] | None, loader: int) -> None:
        trainer = self.trainer
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        source = CombinedLoader(loaders).flattened[loader]
        places = positions(
            source, self.taken[loader], len(images), trainer.global_rank, trainer.world_size
        )
        self.taken[loader] += len(images)
        candidates = _candidates(images, labels, loader)[: len(places)]
        sets = self._explain(list(images[: len(places)]), [each.id for each in candidates])
        self.tally = self.tally or Tally(self.classifier.classes)
        self.tally.update(sets)
        for place, each in zip(places, sets, strict=True):
            if self.folder is not None:
                name = f"{loader}-{place:07d}"
                replace(each, name=name).save(self.folder / f"{name}{SUFFIX}")
        for index in self.sample.offer(candidates):
            # A view would keep its whole batch alive.
            each = replace(sets[index], image=sets[index].image.clone())
            self.sample.kept[candidates[index].id] = each

    def _own_sets(self) -> dict[str, ExplanationSet]:
        return self.sample.kept

    def _tally(self) -> Tally:
        tallies = list(filter(None, everywhere(lambda: self.tally)))
        for other in tallies[1:]:
            tallies[0].merge(other)
        return tallies[0]

    def _save_sample(self) -> None:
        """Every set has been saved already."""


def _candidates(images: Tensor, labels: list[int] | None, loader: int) -> list[Candidate]:
    return [
        Candidate(key, (label, loader))
        for key, label in zip(fingerprints(images), labels or [0] * len(images), strict=True)
    ]
