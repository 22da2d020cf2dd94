"""What an output folder holds of some images: a prediction's sets, or those of each box."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine import REFERENCE_IMAGES, resized
from ..results import ExplanationSet, Sets, Verification
from ..storage import summed
from ..targets import Target
from .rex import REX
from .surveys import MaskTrial, answers_of, each_or_error, luck_of, with_both_sides
from .verification import joined


@dataclass(frozen=True)
class Explainer:
    """Only a detector has a `threshold`. `images` are all that can be read, in a random order."""

    network: Callable[..., Any]
    device: torch.device | str
    config: REXConfig
    images: Iterable[Tensor]
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    removal: str | None = None
    ranking: str | None = None
    fills: Mapping[int, float] | None = None
    threshold: float | None = None

    @cached_property
    def others(self) -> list[Tensor]:
        """The reference images and then the donors, of those that the model has an answer for."""

        def answered(some: Sequence[Tensor]) -> Sequence[Tensor]:
            images = torch.stack([resized(each, some[0].shape[1:]) for each in some])
            answers_of(self.network, self.config, images.to(self.device))
            return some

        outcomes = each_or_error(answered, list(islice(self.images, 2 * REFERENCE_IMAGES)))
        return [each for each in outcomes if isinstance(each, Tensor)]

    def explain(
        self, some: Sequence[Tensor], truths: Sequence[int | None]
    ) -> list[list[ExplanationSet]]:
        images = torch.stack(list(some)).to(self.device)
        rex = self._rex(images.shape[2:], self.fills)
        if self.threshold is not None:
            is_watched = sys.stderr.isatty()
            boxes = rex.explain_detections(
                images, threshold=self.threshold, ranking=self.ranking, show_progress=is_watched
            )
            return list(map(self._finished, boxes))

        def explain_each(rows: Sequence[int], targets: list[list[Target]]) -> list[Sets]:
            rex = self._rex(images.shape[2:], {})
            return rex.explain_each(images[list(rows)], targets, ranking=self.ranking)

        pairs = zip(rex.explain(images, ranking=self.ranking), truths, strict=True)
        sets = [replace(each, true_target=truth) for each, truth in pairs]
        return [[each] for each in self._finished(with_both_sides(sets, explain_each))]

    def _rex(self, size: Sequence[int], fills: Mapping[int, float] | None) -> REX:
        sized = [resized(each, size) for each in self.others[:REFERENCE_IMAGES]]
        others: Any = torch.stack(sized) if sized else False
        return REX(self.network, self.config, removal=self.removal, reference=others, fills=fills)

    def _finished(self, sets: list[ExplanationSet]) -> list[ExplanationSet]:
        def verify(trials: Sequence[MaskTrial]) -> list[Verification]:
            _, images, masks, goals, fills = zip(*trials, strict=True)
            baselines = None if self.removal else joined(fills)
            rex = REX(self.network, self.config, removal=self.removal)
            return rex.verify(torch.stack(images).to(self.device), masks, baselines, goals)

        # The search has fitted its masks to the reference, so those would flatter it.
        donors = [(None, each) for each in self.others[REFERENCE_IMAGES:] or self.others]
        return [
            replace(x, origin=x.origin | {"luck": summed([luck])}, mean=self.mean, std=self.std)
            for x, luck in zip(sets, luck_of(sets, donors, verify), strict=True)
        ]
