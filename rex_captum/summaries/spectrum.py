"""Spectrum-based fault localisation: a feature is suspect if the label goes when it does."""

from dataclasses import dataclass

import numpy as np

from .game import Game, Sampled

MEASURES = ("ochiai", "tarantula", "zoltar", "wong-ii")


@dataclass(frozen=True)
class Spectrum(Sampled):
    """DeepCover's ranking. A masked feature counts as executed, and a lost label as a failure."""

    measure: str = "ochiai"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure not in MEASURES:
            raise ValueError(f"measure must be one of {MEASURES}, not {self.measure!r}.")

    def __call__(self, game: Game) -> np.ndarray:
        # The measures tell most where about half the masks fail, so a pilot finds that share.
        shares = np.linspace(0.02, 0.98, max(self.samples // 10, 1))
        balanced = np.clip((~self.keeps(game(game.random_blocks(shares)))).mean(), 0.05, 0.95)
        masks = game.random_blocks(np.full(self.samples - len(shares), balanced))
        return suspicion(self.measure, ~masks, ~self.keeps(game(masks)))

    def keeps(self, values: np.ndarray) -> np.ndarray:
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
