"""Changes a sample's images with a cue and with its control, and says what that shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch

from .evidence import FEWEST_PAIRS, STAGES, Evidence, Pair, Verdict, weigh
from .kinds import Cue, Exhibit, Spot
from .sample import Batch, Sample
from .sources import Source

PICTURED, CARRIERS_PICTURED = 3, 7
MOST_CARRIERS = 48  # from which the cue is removed


@dataclass(frozen=True, eq=False)
class Check:
    """What is known of one kind of cue in one class. What was not measured is None.

    Attributes:
        target: The class, which is called `label`. That is its own name if `is_named`.
        verdict: "confirmed", "cleared", "inconclusive", "no_suspect" or "untested", for
            a `reason`.
        flips: The share of other classes' images that get the target once the cue is added.
        control: The same for a change of the same size that lacks it.
        interval: The 95% interval of flips minus control.
        trials: How many images were changed.
    """

    kind: str
    target: int
    label: str
    is_named: bool
    verdict: Verdict
    reason: str
    flips: float | None = None
    control: float | None = None
    interval: tuple[float, float] | None = None
    trials: int | None = None

    @staticmethod
    def about(source: Source, kind: str, target: int, verdict: Verdict, reason: str) -> "Check":
        return Check(kind, target, source.name_of(target), target in source.names, verdict, reason)

    @property
    def effect(self) -> float:
        return (self.flips or 0) - (self.control or 0)


class Trial:
    """Of one cue as a cause of one class."""

    def __init__(self, sample: Sample, target: int, cue: Cue) -> None:
        self.sample, self.target, self.cue = sample, target, cue
        self.threshold = cue.threshold + cue.margin_without_labels * (not sample.has_labels)
        self._spots: dict[int, Spot] = {}
        self._changed = sample
        # By key, the classes that an image gets with the cue and with the control.
        self._outcomes: dict[int, tuple[int | None, ...]] = {}
        screeners = {*sample.screeners(target), *sample.set_aside} if cue.is_screened else set()
        others = [key for key in sample.others(target) if key not in screeners]
        self.evidence = self._weigh(cue.recipients(sample, others))
        if self.evidence.pairs < FEWEST_PAIRS:  # nearly all carry it, so it is taken off first
            keys = list(sample.examples)[: STAGES[-1]]
            self._changed = cleaned = sample.part(keys, self.removable(keys), cue.remove)
            classes = cleaned.predictions(keys, lambda batch: batch.images)
            others = [key for key, (each,) in zip(keys, classes, strict=True) if each != target]
            self._spots, spots = dict.fromkeys(others), self._spots
            self.evidence, self._spots = self._weigh(others), spots

    def complete(self) -> None:
        """For a cue that is to be reported."""
        if (cue := self.cue.once_confirmed(self.sample, self.target)) is not self.cue:
            self.cue, self._spots = cue, {}

    def carriers(self, keys: Sequence[int]) -> list[int]:
        new = [key for key in keys if key not in self._spots]
        spots = self.sample.map(new, lambda batch: self.cue.find(batch.images, batch.looks))
        self._spots |= zip(new, spots, strict=True)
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

    def check(self, tests: int) -> Check:
        """`tests` is the number of trials from which a chance result could have come."""
        evidence, source, about = self.evidence, self.sample.source, (self.cue.kind, self.target)
        if evidence.pairs < FEWEST_PAIRS:
            reason = f"under {FEWEST_PAIRS} images of other classes could be changed. Give more"
            return Check.about(source, *about, "untested", self.cue.obstacle(self.sample) or reason)
        verdict = evidence.verdict(self.threshold, tests)
        reason = {
            "confirmed": f"it turns at least {self.threshold:.0%} more than its control",
            "cleared": f"it turns under {self.threshold:.0%} more than its control",
            "inconclusive": "its effect is too near the threshold to tell. Give more images",
        }[verdict]
        figures = {name: getattr(evidence, name) for name in ("flips", "control", "interval")}
        return replace(
            Check.about(source, *about, verdict, reason), trials=evidence.pairs, **figures
        )

    def share(self) -> float | None:
        """That of the class which carries it."""
        own = self.sample.members(self.target)[: 2 * MOST_CARRIERS]
        return len(self.carriers(own)) / len(own) if own and self.cue.has_carriers else None

    def accuracies(self) -> tuple[tuple[int, int] | None, tuple[int, int] | None]:
        """Of the class's labelled images with it and without: how many are right, of how many."""
        examples, target = self.sample.examples, self.target
        own = [key for key in examples if examples[key].label == target][: 2 * MOST_CARRIERS]
        if not self.cue.has_carriers:
            return None, None
        carriers = set(self.carriers(own))

        def tally(keys: set[int]) -> tuple[int, int] | None:
            right = sum(examples[key].prediction == target for key in keys)
            return (right, len(keys)) if keys else None

        return tally(carriers), tally(set(own) - carriers)

    def reliance(self) -> float | None:
        """The share of its carriers in the class that leave it without the cue, if any."""
        sample, target = self.sample, self.target
        given = [key for key, each in sample.examples.items() if each.prediction == target]
        carriers = self.removable(self.carriers(given[: 2 * MOST_CARRIERS])[:MOST_CARRIERS])
        cleaned = sample.part(carriers, carriers, self.cue.remove)
        # Not all can be taken off: a grey photo has lost its colours.
        left = cleaned.map(carriers, lambda batch: self.cue.find(batch.images, batch.looks))
        keys = [key for key, spot in zip(carriers, left, strict=True) if not spot]
        classes = [x for (x,) in cleaned.predictions(keys, lambda x: x.images) if x is not None]
        is_telling = 2 * len(classes) > len(carriers)
        return 1 - classes.count(target) / len(classes) if is_telling else None

    def exhibits(self) -> list[Exhibit]:
        """Its carriers, and other images as they are, with the cue, and with the control."""
        sample, cue, outcomes = self.sample, self.cue, self._outcomes
        name_of = sample.source.name_of
        keys = self.carriers(sample.given(self.target)[:MOST_CARRIERS])
        rows, keys = list(cue.exhibits(sample, self.target, keys)), keys[:CARRIERS_PICTURED]
        if keys:
            names = [name_of(sample.examples[key].prediction) for key in keys]
            boxes = [x if isinstance(x, tuple) else (0,) * 4 for x in map(self._spots.get, keys)]
            rows.insert(0, Exhibit("Images that carry it", sample.stack(keys), names, boxes))

        def three_ways(batch: Batch) -> torch.Tensor:
            return torch.stack([batch.images, cue.add(batch), cue.control(batch)], 1)

        def dullness(key: int) -> tuple[bool, bool]:
            return outcomes[key][0] != self.target, len(set(outcomes[key])) < 2

        for key in sorted(outcomes, key=dullness)[:PICTURED]:
            ((before,),) = self._changed.predictions([key], lambda batch: batch.images)
            added, control = map(name_of, outcomes[key])
            captions = [name_of(before), f"with it: {added}", f"control: {control}"]
            (images,) = self._changed.stack([key], three_ways)
            rows.append(Exhibit("Another image, changed", images, captions))
        return rows
