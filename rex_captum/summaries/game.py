"""All that a summary sees of the model, and the random masks that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

MAX_FEATURES = 4096
MAX_SAMPLES = 100_000
BLOCKS_A_SIDE = 7


@dataclass(frozen=True)
class Game:
    """A function from masks to values.

    Attributes:
        features: How many superpixels or segments there are.
        shape: The grid that the superpixels form, or None for segments.
        rng: A private, seeded generator.
    """

    values: Callable[[np.ndarray], np.ndarray]
    features: int
    shape: tuple[int, ...] | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if self.features > MAX_FEATURES:
            raise ValueError(
                f"There are {self.features:,} features, and a summary's limit is "
                f"{MAX_FEATURES:,}. Use a larger superpixel, or fewer segments in feature_mask."
            )

    def __call__(self, masks: Any) -> np.ndarray:
        """The behavior under each row of `masks`, (count, features), where True is kept."""
        masks = np.asarray(masks, bool)
        if masks.ndim != 2 or masks.shape[1] != self.features:
            raise ValueError(
                f"The summary asks about masks of shape {masks.shape}. "
                f"They must have shape (count, {self.features})."
            )
        return self.values(masks) if len(masks) else np.zeros(0)

    def random_blocks(self, shares: np.ndarray) -> np.ndarray:
        """Masks that each keep about their share of a coarse grid, laid at a random offset.

        Neighbours that come and go together leave features whole that span several of them.
        """
        if self.shape is None:
            return self.rng.random((len(shares), self.features)) < shares[:, None]
        sides = [max(round(length / BLOCKS_A_SIDE), 1) for length in self.shape]
        masks = []
        for share in shares:
            blocks = [
                (np.arange(length) + self.rng.integers(side)) // side
                for length, side in zip(self.shape, sides, strict=True)
            ]
            kept = self.rng.random([along[-1] + 1 for along in blocks]) < share
            masks.append(kept[np.ix_(*blocks)].ravel())
        return np.array(masks)


@dataclass(frozen=True)
class Sampled:
    """A summary of `samples` random masks."""

    samples: int = 1000

    def __post_init__(self) -> None:
        if not isinstance(self.samples, int) or not 2 <= self.samples <= MAX_SAMPLES:
            raise ValueError(
                f"samples must be a whole number from 2 to {MAX_SAMPLES:,}, not {self.samples!r}."
            )


@runtime_checkable
class OfVerdicts(Protocol):
    """A summary that needs a behavior which says whether the label is kept."""

    def keeps(self, values: np.ndarray) -> np.ndarray:
        """Which of the game's values count as keeping it."""


Summary: TypeAlias = Callable[[Game], Any]
