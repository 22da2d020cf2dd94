"""Cues that a donor passes on to another image, and measures that tell their carriers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..sample import Batch, Sample
from .cue import Cue, Spot

D = TypeVar("D", bound="Donated")
LEAST_AUC = 0.68
# A trait of only some of a class hardly moves the AUC, but those images stand clear of all others.
LEAST_CLEAR_SHARE = 0.2
RIDGE = 0.01  # keeps a direction from fitting the noise of a few images
WRONG_CARRIER = 1.5  # what naming an image of another class costs, where one of the class gains 1
FEWEST_DONORS = 4
MOST_IMAGES = 128  # of the class. Three times as many others are measured.


def separation(own: Tensor, others: Tensor) -> Tensor:
    """For each feature, how well it alone tells the two apart: an AUC from a half to 1."""
    ordered = others.flatten(1).T.sort().values.contiguous()
    values = own.flatten(1).T.contiguous()
    below, up_to = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
    auc = ((below + up_to) / (2 * len(others))).mean(1).view(own.shape[1:])
    return torch.maximum(auc, 1 - auc)


def clear_of(own: Tensor, others: Tensor) -> Tensor:
    """Which of `own` lie far outside the others' range, in the feature where most do."""
    low, high = others.quantile(torch.tensor([0.05, 0.95]), dim=0)
    outside = torch.cat([own < low - (high - low) / 4, own > high + (high - low) / 4], 1)
    return outside[:, outside.sum(0).argmax()]


def goes_with(own: Tensor, others: Tensor) -> bool:
    stands_clear = clear_of(own, others).float().mean() >= LEAST_CLEAR_SHARE
    return bool(stands_clear or separation(own, others).max() >= LEAST_AUC)


class Boundary(NamedTuple):
    """Tells a carrier by its features: they reach `level` along `direction`."""

    direction: Tensor
    level: float

    @classmethod
    def between(cls, own: Tensor, others: Tensor) -> "Boundary":
        """Fisher's direction, cut in the widest gap that names the class's images about best."""
        both = torch.cat([own, others]).double()
        unit = both.std(0).clamp(min=1e-4)
        own, others = (both / unit).split([len(own), len(others)])
        spread = torch.atleast_2d(others.T.cov()) + RIDGE * torch.eye(len(unit))
        direction = (torch.linalg.solve(spread, own.mean(0) - others.mean(0)) / unit).float()
        scores, order = (both.float() @ direction).sort(descending=True)
        worth = torch.where(order < len(own), 1, -WRONG_CARRIER).cumsum(0)[:-1]
        gaps = -scores.diff()
        worth = worth.where(gaps > 0, -torch.inf)  # no cut can part equal scores
        cut = gaps.where(worth >= worth.max() - 2 - 0.05 * len(own), -1).argmax()
        return cls(direction, float(scores[cut : cut + 2].mean()))

    def beyond(self, features: Tensor) -> list[bool]:
        return (features.cpu() @ self.direction > self.level).tolist()


def standing_out(own: Tensor, others: Tensor) -> list[int]:
    """The rows that carry a trait, where it is plain that only some do. Or else all."""
    fewest = max(LEAST_CLEAR_SHARE * len(own), FEWEST_DONORS)
    rows = list(compress(range(len(own)), Boundary.between(own, others).beyond(own)))
    is_plain = min(int(clear_of(own, others).sum()), len(rows)) >= fewest
    return rows if is_plain else list(range(len(own)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Donated(Cue):
    """An image is given something of a donor's, and for the control of an image of its own class.

    So whatever seams the change leaves are on both sides.

    Attributes:
        donors: That thing as it is in images of the class.
        controls: The same in other images, whose classes are `control_classes`.
    """

    donors: Tensor = field(default_factory=lambda: torch.zeros(0))
    controls: Tensor = field(default_factory=lambda: torch.zeros(0))
    control_classes: Tensor = field(default_factory=lambda: torch.zeros(0))

    @abstractmethod
    def give(self, batch: Batch, things: Tensor) -> Tensor:
        """A copy of the images, each with its thing."""

    def add(self, batch: Batch) -> Tensor:
        return self.give_one_of(batch, self.donors)

    def control(self, batch: Batch) -> Tensor:
        rows = of_own_class(self.control_classes, batch)
        return self.give(batch, self.controls[rows].to(batch.images))

    def give_one_of(self, batch: Batch, things: Tensor) -> Tensor:
        return self.give(batch, things[[x % len(things) for x in batch.draws]].to(batch.images))

    def of(self: D, donors: Tensor, controls: Tensor, sample: Sample, keys: Sequence[int]) -> D:
        """With these donors, and the controls of those keys."""
        classes = torch.tensor([sample.classes[key] for key in keys])
        return replace(self, donors=donors, controls=controls, control_classes=classes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trait(Donated):
    """What is donated can be measured in any image, and so tells its carriers too."""

    # Chosen by prediction, donors make a weak model's noise look like a cue.
    margin_without_labels = 0.1
    overwrites = True

    @abstractmethod
    def measure(self, images: Tensor) -> Tensor:
        """Each image's trait."""

    def features(self, traits: Tensor) -> Tensor:
        """The few numbers of each by which carriers are told."""
        return traits

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Trait"]:
        """This trait with its donors, if it goes with the class."""
        own, others = sample.members(target)[:MOST_IMAGES], sample.others(target)[: 3 * MOST_IMAGES]
        if len(own) < FEWEST_DONORS:
            return
        trait = cls()
        traits = sample.measured(own + others, trait.measure)
        donors, controls = traits.split([len(own), len(others)])
        features = trait.features(donors), trait.features(controls)
        if goes_with(*features):
            yield trait.of(donors[standing_out(*features)], controls, sample, others)

    @cached_property
    def boundary(self) -> Boundary:
        return Boundary.between(self.features(self.donors), self.features(self.controls))

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return self.boundary.beyond(self.features(self.measure(images)))

    def remove(self, batch: Batch) -> Tensor:
        return self.give_one_of(batch, self._plain)

    @cached_property
    def _plain(self) -> Tensor:
        is_plain = ~torch.tensor(self.boundary.beyond(self.features(self.controls)))
        return self.controls[is_plain | ~is_plain.any()]


def of_own_class(classes: Tensor, batch: Batch) -> list[int]:
    """For each image, the place of one of these classes that is its own, or else of any."""
    rows = []
    for own, draw in zip(batch.classes, batch.draws, strict=True):
        alike = (classes == own).nonzero()[:, 0].tolist() or range(len(classes))
        rows.append(alike[draw % len(alike)])
    return rows


def rings_around(radii: Sequence[float], down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Each ring's share of each point of a grid. They sum to 1."""
    radius = np.hypot(down[:, None], across)
    return np.stack([np.interp(radius, radii, each) for each in np.eye(len(radii))]).astype("f4")


def within_range(changed: Tensor, images: Tensor) -> Tensor:
    """No darker than black and no lighter than white, unless the pixel was so already."""
    return changed.clamp(images.clamp(max=0), images.clamp(min=1))
