"""Chooses images by their content, so that order, batching and rank cannot matter."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from rex_captum.loading.datasets import Example

from .inputs.classifier import ModelInput

# The loader, its dataset's length, and the row. A row of another dataset is another example.
Position: TypeAlias = tuple[int, int, int]
# Puts candidates in order, the wanted ids first. What loses against some candidates must also lose
# against more, so that partial choices can be merged.
Order: TypeAlias = Callable[[Iterable["Candidate"], Collection[str]], list["Candidate"]]


@dataclass(frozen=True, kw_only=True)
class Candidate(Example):
    """An example of the validation data. Its key is where it came in its loader's pass.

    Attributes:
        id: The fingerprint of the model's input when the example was first chosen.
        content: The fingerprint of the batch's image, before the step prepared it.
        is_stale: It did not come in this run, and stands as an earlier run saw it.
    """

    id: str
    content: str
    loader: int
    position: Position | None
    is_stale: bool = False

    @property
    def name(self) -> str | None:
        """Its file, or else its place in the dataset."""
        if self.file or self.index is None:
            return self.file
        return f"image {self.index}" + f" of loader {self.loader}" * bool(self.loader)

    @property
    def group(self) -> tuple[int, int]:
        return self.label or 0, self.loader

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.id, self.is_stale, self.group, self.content, self.position or (), self.key

    @property
    def order_in_sample(self) -> tuple[Any, ...]:
        return self.group, self.rank


def over_classes(candidates: Iterable[Candidate], wanted: Collection[str] = ()) -> list[Candidate]:
    """Each group's lowest id, then its first mistake, then the rest in turn. Copies count once."""
    ordered = sorted(candidates, key=lambda each: (each.id not in wanted, each.rank))
    firsts = {each.group: each for each in reversed(ordered)}.values()
    mistakes = {each.group: each for each in reversed(ordered) if each.is_mistake}.values()
    early = dict.fromkeys(mistakes, 1) | dict.fromkeys(firsts, 0)
    taken: Counter[tuple[int, int]] = Counter()
    places = {}
    for each in sorted(ordered, key=lambda x: (x.id not in wanted, early.get(x, 2))):
        if each.id not in places:
            places[each.id] = each.id not in wanted, taken[each.group], each.rank, each
            taken[each.group] += 1
    return [each for *_, each in sorted(places.values())]


def in_turn(place: Callable[[int, int], Any]) -> Order:
    """By the `place` of an image's class and of its number in that class. Copies count."""

    def order(candidates: Iterable[Candidate], wanted: Collection[str]) -> list[Candidate]:
        taken: Counter[int] = Counter()
        places = {}
        for each in sorted(candidates, key=lambda x: (x.id not in wanted, x.rank)):
            if (key := (each.id, each.position)) not in places:
                count = taken[target := each.class_by(labels=True)]
                places[key] = each.id not in wanted, place(target, count), each.rank, each
                taken[target] += 1
        return [each for *_, each in sorted(places.values())]

    return order


class Selection:
    """The best candidates that this process has seen in one run, each with its input.

    Args:
        earlier: What an earlier run's `saved` gave. This one keeps to it as far as it comes again.
    """

    def __init__(self, size: int, order: Order, earlier: Sequence[dict[str, Any]]) -> None:
        self.size, self._order, self._wanted = size, order, {each["id"] for each in earlier}
        self.candidates: list[Candidate] = []
        self.inputs: dict[Candidate, ModelInput] = {}
        self._ids: dict[Any, str] = {
            tuple(x["place"]) if x["place"] else x["content"]: x["id"] for x in earlier
        }
        self._is_fixed = sum(bool(each["place"]) for each in earlier) == size

    def saved(self) -> list[dict[str, Any]]:
        return [
            {"id": x.id, "content": x.content, "place": x.position and list(x.position)}
            for x in self.candidates
        ]

    def needs(self, positions: Sequence[Position | None]) -> bool:
        """Whether a batch can matter. A full selection of known positions needs only those."""
        wanted = (not self._is_fixed or x is None or x in self._ids for x in positions)
        return self.size > 0 and any(wanted)

    def recognised(self, new: Candidate) -> Candidate:
        """With the id that it had, if it was in the earlier selection."""
        return replace(new, id=self._ids.get(new.position) or self._ids.get(new.content, new.id))

    def offer(self, candidates: Sequence[Candidate], input_of: Callable[[int], ModelInput]) -> None:
        rows = {each: row for row, each in enumerate(candidates)}
        self.candidates = self._order([*self.candidates, *candidates], self._wanted)[: self.size]
        self.inputs = {x: self.inputs.get(x) or input_of(rows[x]) for x in self.candidates}

    def settle(self, by_rank: Sequence[list[Candidate]], rank: int) -> None:
        """Agree on one selection, in order of class. An image stays with its first rank."""
        chosen = self._order([each for some in by_rank for each in some], self._wanted)
        self.candidates = sorted(chosen[: self.size], key=lambda each: each.order_in_sample)
        mine = self.inputs.keys() - {each for some in by_rank[:rank] for each in some}
        self.inputs = {each: self.inputs[each] for each in self.candidates if each in mine}
