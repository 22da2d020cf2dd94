"""Finds the shortcuts that a model leans on, names the images that carry them, and proves it."""

from .audit import audit, find_shortcuts, one_class_problem
from .findings import Findings, Shortcut, retest
from .kinds import Cue, Untestable, Words
from .sample import Batch, Sample, is_image
from .sources import CUES, MOST_IMAGES, DataSource, Source, checked_changes, numbered_names
from .subjects import Subjects, SubjectsByRow, checked_subjects
from .trials import Check

__all__ = [
    "CUES", "MOST_IMAGES", "Batch", "Check", "Cue", "DataSource", "Findings", "Sample", "Shortcut",
    "Source", "Subjects", "SubjectsByRow", "Untestable", "Words", "audit", "checked_changes",
    "checked_subjects", "find_shortcuts", "is_image", "numbered_names", "one_class_problem",
    "retest",
]  # fmt: skip
