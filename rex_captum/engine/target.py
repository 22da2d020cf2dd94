"""The contract between the engine and a kind of target. `rex_captum.targets` has the kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from ..config import REXConfig
from .outputs import lead_and_odds, scores_of
from .trace import Lineage


class Ends(NamedTuple):
    """The scores of every image, whole and blank, and what is known of how the model made them."""

    whole: Tensor
    blank: Tensor
    lineage: Lineage


@dataclass(frozen=True)
class Target(ABC):
    """What is explained of a model's output. A kind is a frozen dataclass of plain values.

    Attributes:
        index: The class or label that it is about, which is a set's `target`.
        kind: The kind's name in saved sets.
    """

    index: int
    kind: ClassVar[str]

    @property
    def name(self) -> str:
        """What pictures call it."""
        return f"{self.kind} {self.index}"

    @staticmethod
    def scores(output: Any, batch: int) -> Tensor:
        """What this kind needs of the model's output, as a tensor with one row an image."""
        return scores_of(output, batch)

    @classmethod
    @abstractmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> "Reader":
        """The reader for one target of this kind an image."""


class Reader(ABC):
    """Turns scores into the numbers that a rule needs. `images` says whose each row is.

    Attributes:
        targets: One for each image.
        classes: How many answers compete. The fewer, the more a rule guards against luck.
    """

    targets: Sequence[Target]
    classes: int

    @abstractmethod
    def logits(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """The competing answers' logits, and each row's column among them."""

    def outputs(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """The same as the model gave them, which is what Captum's methods measure."""
        return self.logits(scores, images)

    def read(self, scores: Tensor, images: Tensor) -> Tensor:
        """Each row's lead, which is positive while the target holds, and log-odds: (batch, 2)."""
        return lead_and_odds(*self.logits(scores, images))
