"""Runs the searches of many images side by side, so that they share model calls."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeAlias, TypeVar

from .grid import Region
from .judge import Ledger, Search
from .rule import Reading

T = TypeVar("T")
Question: TypeAlias = tuple[int, Region]  # an image's number, and what to keep of it


class Device(Protocol):
    def room(self, waiting: int, running: int) -> int:
        """How many of the waiting questions to take now, with so many calls still running."""

    def submit(self, questions: list[Question]) -> Callable[[], list[Reading]]:
        """Starts on them. The function that it returns waits for their readings."""


def schedule(
    searches: Iterable[tuple[int, tuple[Ledger, Search[T]]]],
    device: Device,
    width: int,
    ahead: Callable[[list[Question]], list[Question]] = lambda _: [],
) -> Iterator[tuple[int, Ledger, T]]:
    """Yield each image's number, ledger and result as it finishes, with `width` under way at most.

    A search goes on only when all its questions are answered, so it cannot tell how they were
    batched. Questions that do not fill a batch wait for the next, and searches whose answers have
    come prepare their next questions while the device works on others.

    Args:
        ahead: Given a call's questions, others that may come next and cost nothing to add.
    """
    unstarted = iter(searches)
    running: dict[int, tuple[Ledger, Search[T]]] = {}
    waiting: list[Question] = []
    calls: deque[tuple[int, list[Question], Callable[[], list[Reading]]]] = deque()
    ready: list[int] = []
    early: dict[int, dict[Region, Reading]] = {}
    while True:
        while ready or (len(running) < width and (entry := next(unstarted, None))):
            if not ready:
                assert entry is not None
                running[entry[0]] = entry[1]
                ready.append(entry[0])
            ledger, search = running[image := ready.pop()]
            try:
                next(search)
                for region in early.get(image, {}).keys() & ledger.pending:
                    ledger.answer(region, early[image].pop(region))
                waiting += [(image, region) for region in ledger.pending]
                if not ledger.pending:  # it has no question left
                    ready.append(image)
            except StopIteration as finished:
                del running[image]
                early.pop(image, None)
                ledger.pending.clear()  # asked by a search that then ran out of passes
                yield image, ledger, finished.value
        if not running:
            return
        while waiting and (count := device.room(len(waiting), len(calls))):
            questions = waiting[:count] + ahead(waiting[:count])
            calls.append((count, questions, device.submit(questions)))
            del waiting[:count]
        count, questions, readings = calls.popleft()
        for at, ((image, region), reading) in enumerate(zip(questions, readings(), strict=True)):
            if at >= count:
                early.setdefault(image, {})[region] = reading
            elif running[image][0].answer(region, reading):
                ready.append(image)
