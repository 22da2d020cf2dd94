"""Changes a sample's images with a cue and with its control, and asks the model."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch

from .evidence import FEWEST_PAIRS, STAGES, Evidence, Pair, weigh
from .kinds import Cue, Exhibit, Spot
from .sample import Batch, Sample

PICTURED, CARRIERS_PICTURED = 3, 7
MOST_CARRIERS = 48  # from which the cue is removed


class Trial:
    """Of one cue as a cause of one class."""

    def __init__(self, sample: Sample, target: int, cue: Cue) -> None:
        self.sample, self.target, self.cue = sample, target, cue
        self.threshold = cue.threshold + cue.margin_without_labels * (not sample.has_labels)
        self._spots: dict[int, Spot] = {}
        self._changed = sample
        # By key, the classes that an image gets with the cue and with the control.
        self._outcomes: dict[int, tuple[int | None, ...]] = {}
        self.evidence = self._weigh(sample.others(target))
        if self.evidence.pairs < FEWEST_PAIRS:  # nearly all carry it, so it is taken off first
            keys = list(sample.examples)[: STAGES[-1]]
            self._changed = cleaned = sample.part(keys, self.removable(keys), cue.remove)
            classes = cleaned.predictions(keys, lambda batch: batch.images)
            others = [key for key, (each,) in zip(keys, classes, strict=True) if each != target]
            self._spots, spots = dict.fromkeys(others), self._spots
            self.evidence, self._spots = self._weigh(others), spots

    def carriers(self, keys: Sequence[int]) -> list[int]:
        new = [key for key in keys if key not in self._spots]
        self._spots |= zip(
            new, self.sample.map(new, lambda x: self.cue.spot(x.images)), strict=True
        )
        return [key for key in keys if self._spots[key]]

    def removable(self, keys: Sequence[int]) -> list[int]:
        return self.cue.usable(self.sample, self.carriers(keys))

    def _weigh(self, others: list[int]) -> Evidence:
        def plain() -> Iterator[int]:
            for start in range(0, len(others), STAGES[0]):
                some = others[start : start + STAGES[0]]
                carriers = self.carriers(some)
                yield from self.cue.usable(self.sample, [x for x in some if x not in carriers])

        def more_pairs(count: int) -> list[Pair]:
            keys = list(islice(recipients, count))
            outcomes = self._changed.predictions(keys, self.cue.add, self.cue.control)
            self._outcomes |= zip(keys, outcomes, strict=True)
            return [(x[0] == self.target, x[1] == self.target) for x in outcomes if None not in x]

        recipients, self._outcomes = plain(), {}
        return weigh(more_pairs, self.threshold)

    def reliance(self) -> float | None:
        """The share of its carriers in the class that leave it without the cue, if any."""
        sample, target = self.sample, self.target
        given = [key for key, each in sample.examples.items() if each.prediction == target]
        carriers = self.removable(self.carriers(given[: 2 * MOST_CARRIERS])[:MOST_CARRIERS])
        cleaned = sample.part(carriers, carriers, self.cue.remove)
        # Not all can be taken off: a grey photo has lost its colours.
        left = cleaned.map(carriers, lambda batch: self.cue.spot(batch.images))
        keys = [key for key, spot in zip(carriers, left, strict=True) if not spot]
        classes = [x for (x,) in cleaned.predictions(keys, lambda x: x.images) if x is not None]
        return (
            1 - classes.count(target) / len(classes) if 2 * len(classes) > len(carriers) else None
        )

    def exhibits(self, name_of: Callable[[int | None], str]) -> list[Exhibit]:
        """Its carriers, and other images as they are, with the cue, and with the control."""
        sample, cue, outcomes = self.sample, self.cue, self._outcomes
        keys = self.carriers(sample.given(self.target)[:MOST_CARRIERS])
        rows, keys = list(cue.exhibits(sample, self.target, keys)), keys[:CARRIERS_PICTURED]
        if keys:
            names = [name_of(sample.examples[key].prediction) for key in keys]
            boxes = [
                spot if isinstance(spot, tuple) else (0, 0, 0, 0)
                for spot in map(self._spots.get, keys)
            ]
            rows.insert(0, Exhibit("Images that carry it", sample.stack(keys), names, boxes))

        def three_ways(batch: Batch) -> torch.Tensor:
            return torch.stack([batch.images, cue.add(batch), cue.control(batch)], 1)

        shown = sorted(
            outcomes, key=lambda x: (outcomes[x][0] != self.target, len({*outcomes[x]}) < 2)
        )
        for key in shown[:PICTURED]:
            ((before,),) = self._changed.predictions([key], lambda batch: batch.images)
            added, control = map(name_of, outcomes[key])
            captions = [name_of(before), f"with it: {added}", f"control: {control}"]
            (images,) = self._changed.stack([key], three_ways)
            rows.append(Exhibit("Another image, changed", images, captions))
        return rows
