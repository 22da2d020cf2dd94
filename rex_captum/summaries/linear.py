"""LIME and SHAP: one weighted least-squares fit, under two kernels."""

import math

import numpy as np

from .game import Game, Sampled

LIME_KERNEL_WIDTH = 0.25
# Weight enough to pin the fit at the whole and the blank image.
PINNED = 1e6


def fit(game: Game, masks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each feature's coefficient in a weighted linear model of the game."""
    design = np.column_stack([masks, np.ones(len(masks))])
    scale = np.sqrt(weights)
    return np.linalg.lstsq(design * scale[:, None], game(masks) * scale, rcond=None)[0][:-1]


def masks_of_sizes(game: Game, sizes: np.ndarray) -> np.ndarray:
    order = np.tile(np.arange(game.features), (len(sizes), 1))
    return game.rng.permuted(order, axis=1) < sizes[:, None]


class _Fitted(Sampled):
    def enough(self, game: Game) -> int:
        """A fit needs several masks for each coefficient."""
        return max(self.samples, 4 * game.features)


class LinearModel(_Fitted):
    """A linear model of the masks near the whole image, as in LIME."""

    def __call__(self, game: Game) -> np.ndarray:
        sizes = game.rng.integers(0, game.features + 1, self.enough(game))
        cosine_distance = 1 - np.sqrt(sizes / game.features)
        weights = np.exp(-0.5 * (cosine_distance / LIME_KERNEL_WIDTH) ** 2)
        return fit(game, masks_of_sizes(game, sizes), weights)


class Shapley(_Fitted):
    """Shapley values, as in KernelSHAP. They are exact if the samples cover every mask."""

    def __call__(self, game: Game) -> np.ndarray:
        count, samples = game.features, self.enough(game)
        sizes = np.arange(1, count)
        kernel = 1 / (sizes * (count - sizes))  # the weight of all masks of a size together
        if 2**count <= samples + 2:
            masks = (np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1).astype(bool)
            weights = np.array([kernel[size - 1] / math.comb(count, size) for size in masks.sum(1)])
        else:
            half = masks_of_sizes(
                game, game.rng.choice(sizes, samples // 2, p=kernel / kernel.sum())
            )
            masks = np.concatenate([half, ~half])  # in pairs, which cancels much of the noise
            weights = np.full(len(masks), 1 / len(masks))
        ends = np.array([[True], [False]]).repeat(count, 1)
        return fit(game, np.concatenate([masks, ends]), np.append(weights, [PINNED, PINNED]))
