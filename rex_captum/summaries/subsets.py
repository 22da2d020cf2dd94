"""Summaries of single features, and of a smallest subset that a greedy search makes of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .game import Game, Sampled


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


class _Smallest(Sampled):
    """The subset is marked 1. It is only locally minimal."""

    def keeps(self, values: np.ndarray) -> np.ndarray:
        return values > 0


class SmallestKeeping(_Smallest):
    """A small subset that keeps the prediction alone. It is empty if none is found."""

    def __call__(self, game: Game) -> np.ndarray:
        importance = MeanWhenIncluded(self.samples)(game)
        return smallest(lambda subsets: self.keeps(game(subsets)), importance)


class SmallestChanging(_Smallest):
    """A small subset whose removal changes the prediction. It is empty if none is found."""

    def __call__(self, game: Game) -> np.ndarray:
        importance = MeanWhenIncluded(self.samples)(game)
        return smallest(lambda subsets: ~self.keeps(game(~subsets)), importance)


def smallest(works: Callable[[np.ndarray], np.ndarray], importance: np.ndarray) -> np.ndarray:
    """The shortest prefix by importance that works, pruned until no feature can go."""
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
