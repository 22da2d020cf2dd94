"""Runs the searches of many images in rounds, so that they share model calls."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .grid import Region
from .judge import Judge, Search
from .rule import Reading

T = TypeVar("T")


def schedule(
    searches: Iterable[tuple[Judge, Search[T]]],
    read: Callable[[list[int], list[Region]], list[Reading]],
    width: int,
) -> Iterator[tuple[int, Judge, T]]:
    """Yield each image's number, judge and result as it finishes, with `width` under way at most.

    Every search advances once a round, so none can tell how many others there are.
    """
    waiting = enumerate(searches)
    running: dict[int, tuple[Judge, Search[T]]] = {}

    def advance(image: int, judge: Judge, search: Search[T]) -> Iterator[tuple[int, Judge, T]]:
        try:
            next(search)
            running[image] = judge, search
        except StopIteration as finished:
            running.pop(image, None)
            judge.pending.clear()  # asked by a search that then ran out of passes
            yield image, judge, finished.value

    while True:
        for image, (judge, search) in list(running.items()):
            yield from advance(image, judge, search)
        while len(running) < width and (entry := next(waiting, None)):
            yield from advance(entry[0], *entry[1])
        if not running:
            return
        images = [image for image, (judge, _) in running.items() for _ in judge.pending]
        regions = [region for judge, _ in running.values() for region in judge.pending]
        readings = iter(read(images, regions))
        for judge, _ in running.values():
            judge.answer(readings)
