"""Finds the shortcuts that a model leans on, names the images that carry them, and proves it."""

from .audit import ENOUGH_IN_CLASS, audit, find_shortcuts
from .findings import Check, Findings, Shortcut, given_normalisation, retest
from .kinds import CUES, Cue, Untestable, Words
from .sample import Batch, Sample
from .sources import MOST_IMAGES, Source

__all__ = [
    "CUES", "ENOUGH_IN_CLASS", "MOST_IMAGES", "Batch", "Check", "Cue", "Findings", "Sample",
    "Shortcut", "Source", "Untestable", "Words", "audit", "find_shortcuts", "given_normalisation",
    "retest",
]  # fmt: skip
