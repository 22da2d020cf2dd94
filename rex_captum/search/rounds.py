"""Lets the searches of one image share rounds."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Search: TypeAlias = Generator[None, None, T]  # it pauses until the next round


class Team:
    """Searches that each advance once a round. More may join while they run."""

    def __init__(self) -> None:
        self._queue: deque[Search[Any]] = deque()
        self._results: dict[Search[Any], Any] = {}

    def join(self, search: Search[Any]) -> None:
        self._queue.append(search)
        self._results[search] = None

    def run(self) -> Search[list[Any]]:
        """The results, in the order of joining."""
        while True:
            paused = []
            while self._queue:
                search = self._queue.popleft()
                try:
                    next(search)
                    paused.append(search)
                except StopIteration as finished:
                    self._results[search] = finished.value
            if not paused:
                return list(self._results.values())
            self._queue.extend(paused)
            yield


def together(searches: Iterable[Search[T]]) -> Search[list[T]]:
    """Run searches side by side."""
    team = Team()
    for search in searches:
        team.join(search)
    return team.run()
