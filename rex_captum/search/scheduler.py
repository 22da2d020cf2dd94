"""Runs the searches of many images in rounds, so that they share model calls."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .grid import Region
from .judge import Ledger
from .rounds import Search
from .rule import Reading

T = TypeVar("T")


def schedule(
    searches: Iterable[tuple[Ledger, Search[T]]],
    read: Callable[[list[tuple[int, Region]]], list[Reading]],
    width: int,
) -> Iterator[tuple[int, Ledger, T]]:
    """Yield each image's number, ledger and result as it finishes, with `width` under way at most.

    Every search advances once a round, so none can tell how many others there are.
    """
    waiting = enumerate(searches)
    running: dict[int, tuple[Ledger, Search[T]]] = {}

    def advance(image: int, ledger: Ledger, search: Search[T]) -> Iterator[tuple[int, Ledger, T]]:
        try:
            next(search)
            running[image] = ledger, search
        except StopIteration as finished:
            running.pop(image, None)
            ledger.close()
            yield image, ledger, finished.value

    while True:
        for image, (ledger, search) in list(running.items()):
            yield from advance(image, ledger, search)
        while len(running) < width and (entry := next(waiting, None)):
            yield from advance(entry[0], *entry[1])
        if not running:
            return
        asked = [(image, region) for image, (each, _) in running.items() for region in each.pending]
        readings = iter(read(asked))
        for ledger, _ in running.values():
            ledger.answer(readings)
