"""Why one class and not another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.outputs import Head
from ..engine.target import Condition, Ends, Reader, Target
from ..search.rule import Contest
from .fields import require_output, set_index, set_number

LEAD_SHARE = 0.7
LEAD_WHERE_IT_TRAILS = 2.0


@dataclass(frozen=True)
class Versus(Target):
    """The class `index`, which must lead `other` clearly, whichever the model predicts.

    Attributes:
        by: The lead in logits. By default most of that on the whole image, or 2 if it trails there.
    """

    other: int
    by: float | None = None
    kind: ClassVar[str] = "versus"

    def __post_init__(self) -> None:
        set_index(self, "index", self.index)
        set_index(self, "other", self.other)
        if self.index == self.other:
            raise ValueError(f"Versus needs two different classes, and both are {self.index}.")
        if self.by is not None:
            set_number(self, "by")

    def named(self, class_name: Callable[[int], str | None]) -> str:
        return " over ".join(class_name(x) or f"class {x}" for x in (self.index, self.other))

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        head = Head.of(torch.cat(ends[:2]), ends.lineage, config, config.multilabel)
        return _VersusReader(targets, head, ends.whole)


class _VersusReader(Condition):
    def __init__(self, asked: Sequence[Versus], head: Head, whole: Tensor) -> None:
        for each in asked:
            require_output(each, max(each.index, each.other), max(head.outputs, 2))
        self._head = head
        self._pairs = torch.tensor([(x.index, x.other) for x in asked], device=whole.device)
        leads, _ = self._gap_and_score(whole, torch.arange(len(whole), device=whole.device))
        self.targets = settled = [
            replace(each, by=LEAD_SHARE * lead if lead > 0 else LEAD_WHERE_IT_TRAILS)
            if each.by is None
            else each
            for each, lead in zip(asked, leads.tolist(), strict=True)
        ]
        self._bars = leads.new_tensor([each.by for each in settled])

    @property
    def contest(self) -> Contest:
        return super().contest._replace(may_trail=True)

    def lead_and_score(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        gap, score = self._gap_and_score(scores, images)
        return gap - self._bars[images], score

    def outputs(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._gap_and_score(scores, images)[0][:, None], torch.zeros_like(images)

    def _gap_and_score(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        def logit_and_log_probability(classes: Tensor) -> tuple[Tensor, Tensor]:
            logits, columns = self._head.logits(scores, classes)
            own = logits.gather(1, columns[:, None])[:, 0]
            off = logits[:, 0] if self._head.multilabel else 0  # labels do not share their logits
            return own - off, own - logits.logsumexp(1)

        (own, score), (other, _) = map(logit_and_log_probability, self._pairs[images].T)
        return own - other, score.exp()
