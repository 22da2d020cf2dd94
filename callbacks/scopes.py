"""Which images a run explains: a sample, or all of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from rex_captum import ExplanationSet
from rex_captum.storage import SUFFIX

from .figures import Tally
from .processes import everywhere, positions
from .sample import Candidate, Sample, fingerprints

Explain: TypeAlias = Callable[[Sequence[Tensor], Sequence[str]], list[ExplanationSet]]


class Scope(Protocol):
    def take(self, images: Tensor, labels: list[int] | None, loader: int) -> None:
        """One validation batch."""

    def own_sets(self) -> dict[str, ExplanationSet]:
        """This process's part of the settled sample."""

    def conclude(self, sets: dict[str, ExplanationSet]) -> Tally:
        """Given the whole sample's sets. Every process must call this."""


class Survey:
    """Explains a sample at the end of the run."""

    def __init__(self, trainer: Any, sample: Sample, explain: Explain, folder: Path | None) -> None:
        self.sample, self.explain = sample, explain
        self.folder = folder if trainer.is_global_zero else None

    def take(self, images: Tensor, labels: list[int] | None, loader: int) -> None:
        candidates = _candidates(images, labels, loader)
        for place in self.sample.offer(candidates):
            self.sample.kept[candidates[place].id] = images[place].to("cpu", copy=True)

    def own_sets(self) -> dict[str, ExplanationSet]:
        keys = sorted(self.sample.kept, key=lambda key: self.sample.kept[key].shape)
        sets = self.explain([self.sample.kept[key] for key in keys], keys)
        return dict(zip(keys, sets, strict=True))

    def conclude(self, sets: dict[str, ExplanationSet]) -> Tally:
        def save() -> None:
            if self.folder is not None:
                for key, each in sets.items():
                    each.save(self.folder / f"{key}{SUFFIX}")

        everywhere(save)
        tally = Tally(max(each.target for each in sets.values()) + 1)
        tally.update(list(sets.values()))
        return tally


class Audit:
    """Explains and saves every image as its batch goes by. It keeps a sample of the sets."""

    def __init__(
        self,
        trainer: Any,
        sample: Sample,
        explain: Explain,
        folder: Path | None,
        classes: Callable[[], int],
    ) -> None:
        self.trainer, self.sample, self.explain, self.folder = trainer, sample, explain, folder
        self.classes = classes
        self.tally: Tally | None = None
        self.taken: Counter[int] = Counter()

    def take(self, images: Tensor, labels: list[int] | None, loader: int) -> None:
        trainer = self.trainer
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        source = CombinedLoader(loaders).flattened[loader]
        places = positions(
            source, self.taken[loader], len(images), trainer.global_rank, trainer.world_size
        )
        self.taken[loader] += len(images)
        candidates = _candidates(images, labels, loader)[: len(places)]
        sets = self.explain(list(images[: len(places)]), [each.id for each in candidates])
        self.tally = self.tally or Tally(self.classes())
        self.tally.update(sets)
        for place, each in zip(places, sets, strict=True):
            if self.folder is not None:
                name = f"{loader}-{place:07d}"
                replace(each, name=name).save(self.folder / f"{name}{SUFFIX}")
        for index in self.sample.offer(candidates):
            # A view would keep its whole batch alive.
            each = replace(sets[index], image=sets[index].image.clone())
            self.sample.kept[candidates[index].id] = each

    def own_sets(self) -> dict[str, ExplanationSet]:
        return self.sample.kept

    def conclude(self, sets: dict[str, ExplanationSet]) -> Tally:
        tallies = list(filter(None, everywhere(lambda: self.tally)))
        for other in tallies[1:]:
            tallies[0].merge(other)
        return tallies[0]


def _candidates(images: Tensor, labels: list[int] | None, loader: int) -> list[Candidate]:
    return [
        Candidate(key, (label, loader))
        for key, label in zip(fingerprints(images), labels or [0] * len(images), strict=True)
    ]
