"""What `REX.explain` returns."""

from dataclasses import dataclass, field
from enum import Enum
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch

from .config import REXConfig

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Status(str, Enum):
    """Why a set is as it is. Each member equals its lower-case name."""

    EXPLAINED = "explained"
    EXPLAINED_DESPITE_BLANK = "explained_despite_blank"  # masks add confidence to the blank's class
    NOT_PREDICTED = "not_predicted"  # the target is not what the model predicts
    BLANK_SUFFICES = "blank_suffices"  # nothing can be told from the blank image
    NOT_FOUND = "not_found"  # no region tried has the margin or the contrast asked for
    OUT_OF_PASSES = "out_of_passes"  # the set holds what was verified within max_passes

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplanationSet:
    """The explanations of one image. All tensors are on the CPU.

    Attributes:
        masks: Bool, (count, *spatial), smallest first. The model keeps the target under each.
        confidences: The target's probability under each mask.
        responsibility: The saliency landscape, (*spatial), from 0 to 1.
        target: The class explained. For a model with one output, the side: 1 is positive.
        confidence: The target's probability on the whole image.
        status: Why the set is as it is.
        passes: How many images went through the model.
        config: The settings used.
        image: The model's input, (channels, *spatial).
        fill: What stood in for removed pixels. It broadcasts to (count, channels, *spatial).
        name: What to call the image.
        label: What to call the target.
        mean: With `std`, undoes the image's normalisation in pictures.
        std: See `mean`.
        origin: Whatever JSON tells where the set came from.
    """

    masks: torch.Tensor
    confidences: torch.Tensor
    responsibility: torch.Tensor
    target: int
    confidence: float
    status: Status
    passes: int
    config: REXConfig
    image: torch.Tensor
    fill: torch.Tensor
    name: str | None = None
    label: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    origin: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.masks)

    def __repr__(self) -> str:
        return (
            f"ExplanationSet({len(self)} explanations, target={self.target}, "
            f"status={self.status}, passes={self.passes})"
        )

    @property
    def areas(self) -> torch.Tensor:
        """The share of the image that each mask covers."""
        return self.masks.flatten(1).float().mean(1)

    def masked_images(self) -> torch.Tensor:
        """What the model saw under each mask: (count, channels, *spatial)."""
        return torch.where(self.masks[:, None], self.image, self.fill)

    def plot(self, **options: Any) -> "Figure":
        """Draw the set. `rex_captum.plotting.plot_set` has the options."""
        from .plotting import plot_set

        return plot_set(self, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the set to `path`, whole or not at all."""
        from .storage import save_set

        save_set(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "ExplanationSet":
        """Read a saved set. No code in the file is run."""
        from .storage import load_set

        return load_set(path)
