"""Chooses a sample by the images' content, so that order, batching and rank cannot matter."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MULTIPLIER = 6364136223846793005
_PIXELS_AT_ONCE = 2**22


def fingerprints(images: Tensor) -> list[str]:
    """An id for each image, in integer arithmetic on its device, which is exact everywhere."""
    flat = images.flatten(1)
    weights = torch.arange(1, flat.shape[1] + 1, device=images.device) * _MULTIPLIER
    sums = []
    for chunk in flat.split(_PIXELS_AT_ONCE // flat.shape[1] or 1):
        mixed = (chunk.float().contiguous().view(torch.int32) + weights) * _MULTIPLIER
        sums.append(((mixed ^ (mixed >> 29)) * _MULTIPLIER).sum(1))
    totals = torch.cat(sums).tolist()
    return [hashlib.blake2b(b"%d" % total, digest_size=8).hexdigest() for total in totals]


class Candidate(NamedTuple):
    id: str
    group: tuple[int, int]  # label and loader


def choose(candidates: Iterable[Candidate], size: int, wanted: Collection[str]) -> list[Candidate]:
    """The wanted, then each group's lowest id, then each group's second lowest, and so on.

    What loses against some candidates also loses against more, so partial choices can be merged.
    """
    taken: Counter[tuple[int, int]] = Counter()
    turns = {}
    for candidate in sorted(candidates, key=lambda each: (each.id not in wanted, each)):
        if candidate.id not in turns:  # DDP pads with duplicates
            turns[candidate.id] = candidate.id not in wanted, taken[candidate.group], candidate
            taken[candidate.group] += 1
    return [candidate for *_, candidate in sorted(turns.values())[:size]]


class Sample:
    """The best candidates that this process has seen, each with something to keep."""

    def __init__(self, size: int, wanted: Collection[str]) -> None:
        self.size, self.wanted = size, set(wanted)
        self.candidates: list[Candidate] = []
        self.kept: dict[str, Any] = {}  # images, or in an audit their sets
        self.is_settled = False

    def offer(self, candidates: list[Candidate]) -> list[int]:
        """Returns the places of the candidates that got in. The caller adds those to `kept`."""
        self.candidates = choose(self.candidates + candidates, self.size, self.wanted)
        chosen = {candidate.id for candidate in self.candidates}
        self.kept = {key: value for key, value in self.kept.items() if key in chosen}
        return [place for place, candidate in enumerate(candidates) if candidate.id in chosen]

    def settle(self, by_rank: list[list[Candidate]], rank: int) -> None:
        """Agree on one sample, ordered by class. An image stays with the first rank to have it."""
        chosen = choose([each for some in by_rank for each in some], self.size, self.wanted)
        self.candidates = sorted(chosen, key=lambda each: (each.group, each.id))
        elsewhere = {each.id for some in by_rank[:rank] for each in some}
        mine = [each.id for each in self.candidates if each.id not in elsewhere]
        self.kept = {key: self.kept[key] for key in mine if key in self.kept}
        self.is_settled = True
