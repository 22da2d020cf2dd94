"""Finds the shortcuts that a model leans on, names the images that carry them, and proves it."""

from .audit import audit, find_shortcuts, one_class_problem
from .findings import Findings
from .gate import checked_allowances, is_allowed, objections_to
from .kinds import Cue, Untestable, Words
from .sample import Batch, Sample, is_image
from .shortcut import Shortcut, retest
from .sources import CUES, MOST_IMAGES, DataSource, Source, checked_changes, numbered_names
from .subjects import Subjects, SubjectsByRow, checked_subjects
from .trials import Check

__all__ = [
    "CUES", "MOST_IMAGES", "Batch", "Check", "Cue", "DataSource", "Findings", "Sample", "Shortcut",
    "Source", "Subjects", "SubjectsByRow", "Untestable", "Words", "audit", "checked_allowances",
    "checked_changes", "checked_subjects", "find_shortcuts", "is_allowed", "is_image",
    "numbered_names", "objections_to", "one_class_problem", "retest",
]  # fmt: skip
