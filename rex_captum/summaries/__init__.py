"""How measurements become one value for each feature: Covert and Lee's third choice.

A summary is any callable from a `Game` to an array with one value for each feature.
"""

from .game import Game, OfVerdicts, Summary
from .linear import LinearModel, Shapley
from .spectrum import Spectrum
from .subsets import IncludeOne, MeanWhenIncluded, RemoveOne, SmallestChanging, SmallestKeeping

__all__ = [
    "Game",
    "IncludeOne",
    "LinearModel",
    "MeanWhenIncluded",
    "OfVerdicts",
    "RemoveOne",
    "Shapley",
    "SmallestChanging",
    "SmallestKeeping",
    "Spectrum",
    "Summary",
]
