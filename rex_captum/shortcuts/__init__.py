"""Finds the shortcuts that a model leans on, names the images that carry them, and proves it."""

from .finding import find_shortcuts, investigate
from .findings import FILE_NAME, Findings, Shortcut
from .inquiry import Confirmed, inquire
from .sources import Source
from .store import MOST_IMAGES, Store

__all__ = [
    "FILE_NAME",
    "MOST_IMAGES",
    "Confirmed",
    "Findings",
    "Shortcut",
    "Source",
    "Store",
    "find_shortcuts",
    "inquire",
    "investigate",
]
