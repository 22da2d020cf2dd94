"""Saved formats and their migrations. It deals in plain data, and knows no class of results."""

from .files import atomic_write
from .sets import ARRAYS, SUFFIX, UnknownContent, read_set, write_set

__all__ = ["ARRAYS", "SUFFIX", "UnknownContent", "atomic_write", "read_set", "write_set"]
