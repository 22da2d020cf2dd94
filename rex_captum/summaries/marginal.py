"""Summaries that look at one feature at a time."""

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
