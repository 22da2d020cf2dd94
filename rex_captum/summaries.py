"""How measurements become one value for each feature: Covert and Lee's third choice.

A summary is any callable from a `Game` to an array with one value for each feature.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .config import checked_number

MAX_FEATURES = 4096
MAX_SAMPLES = 100_000
BLOCKS_A_SIDE = 7
MASKS_A_FEATURE = 4  # at least, for a fit
LIME_KERNEL_WIDTH = 0.25
# Weight enough to pin the fit at the whole and the blank image.
PINNED = 1e6
MEASURES = ("ochiai", "tarantula", "zoltar", "wong-ii")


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
        checked_number("samples", self.samples, int, 2, MAX_SAMPLES)


class OfVerdicts(Sampled):
    """A summary that needs a behavior which is positive while the label is kept."""


Summary: TypeAlias = Callable[[Game], Any]


@dataclass(frozen=True)
class RemoveOne:
    """How much is lost without the feature."""

    def __call__(self, game: Game) -> np.ndarray:
        values = game(~np.eye(game.features + 1, game.features, dtype=bool))  # the last is whole
        return values[-1] - values[:-1]


@dataclass(frozen=True)
class IncludeOne:
    """How much the feature gains alone."""

    def __call__(self, game: Game) -> np.ndarray:
        values = game(np.eye(game.features + 1, game.features, dtype=bool))  # the last is blank
        return values[:-1] - values[-1]


class MeanWhenIncluded(Sampled):
    """The mean over the random masks that keep the feature, as in RISE."""

    def __call__(self, game: Game) -> np.ndarray:
        masks = game.random_blocks(np.full(self.samples, 0.5))
        return game(masks) @ masks / np.maximum(masks.sum(0), 1)


class SmallestKeeping(OfVerdicts):
    """A small subset that keeps the prediction alone. It is empty if none is found."""

    def __call__(self, game: Game) -> np.ndarray:
        importance = MeanWhenIncluded(self.samples)(game)
        return smallest(lambda subsets: game(subsets) > 0, importance)


class SmallestChanging(OfVerdicts):
    """A small subset whose removal changes the prediction. It is empty if none is found."""

    def __call__(self, game: Game) -> np.ndarray:
        importance = MeanWhenIncluded(self.samples)(game)
        return smallest(lambda subsets: game(~subsets) <= 0, importance)


def smallest(works: Callable[[np.ndarray], np.ndarray], importance: np.ndarray) -> np.ndarray:
    """Marks the shortest prefix by importance that works, pruned until no feature can go."""
    order = np.argsort(-importance, kind="stable")
    prefixes = order.argsort() < np.arange(len(order) + 1)[:, None]
    subset = prefixes[works(prefixes).argmax()]
    single = np.eye(len(order), dtype=bool)
    while len(members := order[subset[order]][::-1]):
        spare = members[works(subset & ~single[members])]
        if not len(spare):
            break
        smaller = subset & ~np.logical_or.accumulate(single[spare])
        subset = smaller[max(np.flatnonzero(works(smaller)), default=0)]
    return subset


def fit(game: Game, masks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each feature's coefficient in a weighted linear model of the game."""
    design = np.column_stack([masks, np.ones(len(masks))])
    scale = np.sqrt(weights)
    return np.linalg.lstsq(design * scale[:, None], game(masks) * scale, rcond=None)[0][:-1]


def masks_of_sizes(game: Game, sizes: np.ndarray) -> np.ndarray:
    order = np.tile(np.arange(game.features), (len(sizes), 1))
    return game.rng.permuted(order, axis=1) < sizes[:, None]


class LinearModel(Sampled):
    """A linear model of the masks near the whole image, as in LIME."""

    def __call__(self, game: Game) -> np.ndarray:
        sizes = game.rng.integers(
            0, game.features + 1, max(self.samples, MASKS_A_FEATURE * game.features)
        )
        cosine_distance = 1 - np.sqrt(sizes / game.features)
        weights = np.exp(-0.5 * (cosine_distance / LIME_KERNEL_WIDTH) ** 2)
        return fit(game, masks_of_sizes(game, sizes), weights)


class Shapley(Sampled):
    """Shapley values, as in KernelSHAP. They are exact if the samples cover every mask."""

    def __call__(self, game: Game) -> np.ndarray:
        count, samples = game.features, max(self.samples, MASKS_A_FEATURE * game.features)
        sizes = np.arange(1, count)
        kernel = 1 / (sizes * (count - sizes))  # the weight of all masks of a size together
        if 2**count <= samples + 2:
            masks = (np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1).astype(bool)
            weights = np.array([kernel[size - 1] / math.comb(count, size) for size in masks.sum(1)])
        else:
            drawn = game.rng.choice(sizes, samples // 2, p=kernel / kernel.sum())
            half = masks_of_sizes(game, drawn)
            masks = np.concatenate([half, ~half])  # in pairs, which cancels much of the noise
            weights = np.full(len(masks), 1 / len(masks))
        ends = np.array([[True], [False]]).repeat(count, 1)
        return fit(game, np.concatenate([masks, ends]), np.append(weights, [PINNED, PINNED]))


@dataclass(frozen=True)
class Spectrum(OfVerdicts):
    """DeepCover's ranking. A masked feature counts as executed, and a lost label as a failure."""

    measure: str = "ochiai"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure not in MEASURES:
            raise ValueError(f"measure must be one of {MEASURES}, not {self.measure!r}.")

    def __call__(self, game: Game) -> np.ndarray:
        # The measures tell most where about half the masks fail, so a pilot finds that share.
        shares = np.linspace(0.02, 0.98, max(self.samples // 10, 1))
        balanced = np.clip((~self._keeps(game(game.random_blocks(shares)))).mean(), 0.05, 0.95)
        masks = game.random_blocks(np.full(self.samples - len(shares), balanced))
        return suspicion(self.measure, ~masks, ~self._keeps(game(masks)))

    def _keeps(self, values: np.ndarray) -> np.ndarray:
        """Where no mask keeps the label, or all do, the better half counts."""
        kept = values > 0
        return kept if 0 < kept.sum() < len(kept) else values >= np.median(values)


def suspicion(measure: str, masked: np.ndarray, failed: np.ndarray) -> np.ndarray:
    fails, passes = masked[failed].sum(0), masked[~failed].sum(0)
    all_fails, all_passes = failed.sum(), (~failed).sum()
    if measure == "wong-ii":
        return (fails - passes).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        if measure == "ochiai":
            values = fails / np.sqrt(all_fails * (fails + passes))
        elif measure == "tarantula":
            values = fails / all_fails / (fails / all_fails + passes / max(all_passes, 1))
        else:
            values = fails / (all_fails + passes + 10000 * (all_fails - fails) * passes / fails)
    return np.nan_to_num(values)
