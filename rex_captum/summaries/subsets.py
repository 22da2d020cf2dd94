"""Summaries that choose a subset, marked 1. The search is greedy, so it is only locally minimal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .game import Game, Sampled
from .marginal import MeanWhenIncluded


@dataclass(frozen=True)
class SmallestKeeping(Sampled):
    """A small subset that keeps the prediction alone. It is empty if none is found."""

    needs_verdict: ClassVar[bool] = True

    def __call__(self, game: Game) -> np.ndarray:
        return smallest(lambda subsets: game(subsets) > 0, MeanWhenIncluded(self.samples)(game))


@dataclass(frozen=True)
class SmallestChanging(Sampled):
    """A small subset whose removal changes the prediction. It is empty if none is found."""

    needs_verdict: ClassVar[bool] = True

    def __call__(self, game: Game) -> np.ndarray:
        return smallest(lambda subsets: game(~subsets) <= 0, MeanWhenIncluded(self.samples)(game))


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
