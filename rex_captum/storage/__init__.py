"""Saved formats and their migrations. It deals in plain data, and knows no class of results."""

from .files import atomic_write, claim_folder
from .sets import ARRAYS, SUFFIX, UnknownContent, read_set, write_set

__all__ = [
    "ARRAYS",
    "SUFFIX",
    "UnknownContent",
    "atomic_write",
    "claim_folder",
    "read_set",
    "write_set",
]
