"""Keeps one bad image from taking its batch with it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def each_or_error(
    work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]
) -> list[R | Exception]:
    """Each item's result, or else the error that it causes alone. Halving finds those items."""
    try:
        return list(work(items)) if items else []
    except Exception as error:
        if len(items) == 1:
            return [error.with_traceback(None)]  # whose frames would keep the batch in memory
    middle = len(items) // 2
    return each_or_error(work, items[:middle]) + each_or_error(work, items[middle:])
