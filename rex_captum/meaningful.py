"""Meaningful perturbation (Fong and Vedaldi, 2017), with all of its settings."""

from .methods.meaningful import MeaningfulPerturbation

__all__ = ["MeaningfulPerturbation"]
