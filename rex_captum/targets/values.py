"""A regressor's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.outputs import widened
from ..engine.target import Condition, Ends, Reader, Target
from .fields import require_output, set_index, set_number

STEEPNESS = 8.0  # so that the search's reserve and slack, in logits, are a small part of `within`


@dataclass(frozen=True)
class Value(Target):
    """An output, which must stay `within` this much of the whole image's.

    Attributes:
        index: Which output, if the model has several.
        of: The value to stay near, in place of the whole image's.
    """

    index: int = field(default=0, kw_only=True)
    within: float
    of: float | None = None
    kind: ClassVar[str] = "value"

    def __post_init__(self) -> None:
        set_index(self, "index", self.index)
        set_number(self, "within", above=0)
        if self.of is not None:
            set_number(self, "of")

    def named(self, class_name: Callable[[int], str | None]) -> str:
        return f"{class_name(self.index) or f'output {self.index}'} within {self.within:g}"

    def worded(self, confidence: float) -> str:
        return f"{confidence:.4g}"

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        return _ValueReader(targets, widened(ends.whole))


class _ValueReader(Condition):
    def __init__(self, asked: Sequence[Value], whole: Tensor) -> None:
        for each in asked:
            require_output(each, each.index, whole.shape[1])
        self.targets = settled = [
            replace(each, of=row[each.index]) if each.of is None else each
            for each, row in zip(asked, whole.tolist(), strict=True)
        ]
        self._columns = torch.tensor([[each.index] for each in asked], device=whole.device)
        self._bands = whole.new_tensor([(each.of, each.within) for each in settled])

    def lead_and_score(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        values = widened(scores).gather(1, self._columns[images])[:, 0]
        middle, within = self._bands[images].T
        # A logarithm, so that far misses still differ in probability.
        return -STEEPNESS * (0.5 + 0.5 * (values - middle).abs() / within).log(), values
