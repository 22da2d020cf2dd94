"""Finds the shortcuts that a model leans on, names the images that carry them, and proves it."""

from .audit import ENOUGH_IN_CLASS, audit, find_shortcuts
from .findings import Check, Findings, Shortcut, data_source, given_normalisation, retest
from .kinds import CUES, Cue, Untestable, Words, checked_changes
from .sample import Batch, Sample, drawn
from .sources import MOST_IMAGES, Source
from .subjects import Subjects, SubjectsByRow, checked_subjects

__all__ = [
    "CUES",
    "ENOUGH_IN_CLASS",
    "MOST_IMAGES",
    "Batch",
    "Check",
    "Cue",
    "Findings",
    "Sample",
    "Shortcut",
    "Source",
    "Subjects",
    "SubjectsByRow",
    "Untestable",
    "Words",
    "audit",
    "checked_changes",
    "checked_subjects",
    "data_source", "drawn", "find_shortcuts",
    "given_normalisation",
    "retest",
]  # fmt: skip
