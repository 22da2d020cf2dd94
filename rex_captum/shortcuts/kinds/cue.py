"""What a kind of shortcut must say of itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ...concepts import Looks
from ..sample import Batch, Sample

Corners: TypeAlias = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
# What an image shows of a cue: where it is, True if it is everywhere, or None.
Spot: TypeAlias = Corners | bool | None


KEPT_BACK = 3  # one donor in so many


def split(donors: Tensor) -> tuple[Tensor, Tensor]:
    """Those for the remedy, and those for its retest."""
    is_kept_back = torch.arange(len(donors)) % KEPT_BACK == 0
    return (donors[~is_kept_back], donors[is_kept_back]) if len(donors) > 1 else (donors, donors)


class Untestable(Exception):
    """Its message says why, and what to do about that."""


class Words(NamedTuple):
    """As in: "NOUN. ADDED it turns 9% into dogs. CONTROL turns 1%."."""

    noun: str
    added: str
    control: str
    advice: str


class Exhibit(NamedTuple):
    """A titled row of a finding's picture, in pixels from 0 to 1. A box may be all zeros."""

    title: str
    images: Tensor
    captions: list[str]
    boxes: Sequence[Sequence[int]] = ()


@dataclass(frozen=True, eq=False)
class Cue(ABC):
    """Something that may give a class. Its fields are what is saved: tensors, numbers and text.

    Attributes:
        threshold: How much more of other classes than its control it must turn.
        margin_without_labels: What comes on top of that where predictions stand in for labels.
        has_carriers: Whether `spot` can tell.
        replaces_all: `add` replaces all but the subject, so the remedy gives it to every image.
        leaves_seams: `add` can be told from the real cue by what it shares with the control.
        overwrites: `add` and `remove` give any image their result, whether it had the cue or not.
        is_screened: It is chosen by its effect on the `Sample.screeners`, which trials then avoid.
        may_be_evidence: If it has a place, and labels show that the class needs it, it is only
            put up for review.
    """

    kind: ClassVar[str]
    threshold: ClassVar[float]
    margin_without_labels: ClassVar[float] = 0.0
    has_carriers: ClassVar[bool] = True
    replaces_all: ClassVar[bool] = False
    leaves_seams: ClassVar[bool] = False
    overwrites: ClassVar[bool] = False
    is_screened: ClassVar[bool] = False
    may_be_evidence: ClassVar[bool] = True

    @property
    @abstractmethod
    def words(self) -> Words:
        """A constant will do."""

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterable["Cue"]:
        """Those that may give the class. It may raise `Untestable`."""
        return ()

    @abstractmethod
    def spot(self, images: Tensor) -> Sequence[Spot]:
        """For pixels from 0 to 1, (N, C, H, W)."""

    def find(self, images: Tensor, looks: Looks) -> Sequence[Spot]:
        """The same, for a cue that needs the features which an audit shares."""
        return self.spot(images)

    def cover(self, images: Tensor, looks: Looks) -> Tensor:
        """The pixels that it takes up, if it has a place: bool (N, H, W), on the CPU."""
        masks = torch.zeros(len(images), *images.shape[2:], dtype=torch.bool)
        for mask, spot in zip(masks, self.find(images, looks), strict=True):
            if isinstance(spot, tuple):
                left, top, right, bottom = spot
                mask[top:bottom, left:right] = True
        return masks

    @abstractmethod
    def add(self, batch: Batch) -> Tensor:
        """A copy of the images with the cue."""

    @abstractmethod
    def control(self, batch: Batch) -> Tensor:
        """A copy with a change of the same size that lacks the cue."""

    def remove(self, batch: Batch) -> Tensor:
        """A copy of carriers without the cue."""
        return self.control(batch)

    @staticmethod
    def obstacle(sample: Sample) -> str | None:
        """Why it cannot be tested on these images at all, and what to do about that."""
        return None

    def recipients(self, sample: Sample, others: list[int]) -> list[int]:
        """Those of other classes' images on which it is to be tried."""
        return others

    def usable(self, sample: Sample, keys: Sequence[int]) -> list[int]:
        """Those of the images that it can change."""
        return list(keys)

    def once_confirmed(self, sample: Sample, target: int) -> "Cue":
        """With whatever is worth working out only for a finding."""
        return self

    def moved_to(self, sample: Sample, size: Sequence[int]) -> "Cue":
        """For a retest on this sample. It was found on images of that height and width."""
        return self

    def for_training(self, sample: Sample) -> "Cue":
        """As the remedy adds it, given a sample of the training set."""
        return self

    def for_retest(self) -> "Cue":
        """With only those of its carriers' pixels that `for_training` keeps back."""
        return self

    def exhibits(self, sample: Sample, target: int, carriers: Sequence[int]) -> Iterable[Exhibit]:
        """Rows for its picture, beside those that every finding has."""
        return ()
