"""The answers of a classifier."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.outputs import Head
from ..engine.target import Ends, Reader, Target


@dataclass(frozen=True)
class _Answer(Target):
    """One of the answers of a classifier."""

    def __post_init__(self) -> None:
        # NumPy's or torch's would not survive JSON, nor a checkpoint loaded with weights_only.
        object.__setattr__(self, "index", operator.index(self.index))

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        head = Head.of(torch.cat(ends[:2]), ends.lineage, config, multilabel=cls is Label)
        return _AnswerReader(cls, [each.index for each in targets], head, ends.whole.device)


@dataclass(frozen=True)
class Class(_Answer):
    """A class, which must stay ahead of all others."""

    kind: ClassVar[str] = "class"


@dataclass(frozen=True)
class Side(_Answer):
    """A side of a single output: 1 is positive, and 0 is negative."""

    kind: ClassVar[str] = "side"

    @property
    def name(self) -> str:
        return "positive" if self.index else "negative"


@dataclass(frozen=True)
class Label(_Answer):
    """A label of a multi-label model, which must stay on."""

    kind: ClassVar[str] = "label"


@dataclass(frozen=True)
class Numbered(Target):
    """Captum's target: a number, whose kind the model's output and the settings decide."""

    is_predicted: bool = False  # then the number does not count
    kind: ClassVar[str] = "numbered"

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        head = Head.of(torch.cat(ends[:2]), ends.lineage, config, config.multilabel)
        kind = Label if config.multilabel else Side if head.outputs == 1 else Class
        whole = ends.whole
        best = (whole[:, 0] > 0.5 * head.probabilities).long() if kind is Side else whole.argmax(1)
        indices = []
        for each, predicted in zip(targets, best.tolist(), strict=True):
            # To Captum, 0 is the only column of a single output, whichever side that is on.
            follows = each.is_predicted or (kind is Side and each.index in (0, -1))
            indices.append(predicted if follows else each.index)
        return _AnswerReader(kind, indices, head, whole.device)


class _AnswerReader(Reader):
    def __init__(
        self, kind: type[_Answer], indices: list[int], head: Head, device: torch.device
    ) -> None:
        if kind is Class and head.outputs == 1:  # whose two classes are its sides
            kind = Side
        if kind is Side and head.outputs > 1:
            raise ValueError(
                f"A side needs one output, and the model has {head.outputs}. "
                "Use targets.Class or targets.Label."
            )
        choices = 2 if kind is Side else head.outputs
        if wrong := [index for index in indices if not -choices <= index < choices]:
            raise ValueError(
                f"target {wrong[0]} is out of range for a model with {head.outputs} outputs. "
                f"Use 0 to {choices - 1}, or None for the predicted {kind.kind}."
            )
        self.targets = [kind(index % choices) for index in indices]
        self.classes = choices if kind is Class else 2
        self._head = head
        self._indices = torch.tensor([each.index for each in self.targets], device=device)

    def logits(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._head.logits(scores, self._indices[images])

    def outputs(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        return scores, self._indices[images].clamp(max=self._head.outputs - 1)
