"""Summaries that choose a subset, marked 1. The search is greedy, so it is only locally minimal."""

from collections.abc import Callable

import numpy as np

from .game import Game, Sampled
from .marginal import MeanWhenIncluded


class _Smallest(Sampled):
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
