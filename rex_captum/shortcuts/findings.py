"""What an audit returns: every check, and the shortcuts among them."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from os import PathLike
from statistics import fmean
from typing import Any

from torch import Tensor

from .. import storage
from .evidence import FEWEST_PAIRS
from .gate import Allowed, objections_to
from .remedies import Augmentation, Remedied
from .shortcut import Shortcut, from_plain, to_plain, with_tuples
from .trials import Check

MOST_TOLD = 3  # of the effects under their threshold, and of the reasons for no verdict
WORTH_TELLING = 0.1
NEAR_CHANCE = 0.15  # as a share of the way from chance to perfect


class Findings(list[Shortcut]):
    """Shortcuts, strongest first.

    Attributes:
        images: How many images there were.
        judged: How many classes got a verdict, of the `classes` that occur.
        accuracy: By class, how many images were right and of how many, if their labels were known.
        checks: One for each class and kind.
        blank: The name of the class that a blank image gets with confidence, if it gets one.
        to_review: What turns other images as a shortcut does, but may be the class's real evidence.
    """

    def __init__(
        self,
        shortcuts: Iterable[Shortcut] = (),
        images: int = 0,
        judged: int = 0,
        classes: int = 0,
        accuracy: dict[str, list[int]] | None = None,
        checks: Iterable[Check] = (),
        blank: str | None = None,
        to_review: Iterable[Shortcut] = (),
    ) -> None:
        super().__init__(shortcuts)
        self.images, self.judged, self.classes = images, judged, classes
        self.accuracy, self.checks, self.blank = accuracy or {}, list(checks), blank
        self.to_review = list(to_review)

    @property
    def checked(self) -> str:
        kinds = dict.fromkeys(each.kind for each in self.checks if each.verdict != "untested")
        scope = f"on {self.images} images"
        if not self.judged:
            return f"None of {self.classes} classes could be checked, {scope}."
        tried = sum(each.flips is not None for each in self.checks)
        found = f"found {len(self) or 'none'}. "
        found += f"{tried} of {len(self.checks)} checks were tried on the model."
        found += f" Kinds: {', '.join(kinds)}."
        return f"Checked {self.judged} of {self.classes} classes, {scope}, and {found}"

    @property
    def doubt(self) -> str | None:
        """Why all of it may be wrong."""
        counts = list(self.accuracy.values())
        if len(counts) < 2 or sum(of for _, of in counts) < 2 * FEWEST_PAIRS:
            return None
        accuracy, chance = fmean(right / of for right, of in counts), 1 / len(counts)
        if accuracy - chance > NEAR_CHANCE * (1 - chance):
            return None
        return (
            f"The model gets {accuracy:.0%} of a class right, which is near chance. Unless it is "
            "untrained, the preprocessing or the order of the classes is probably wrong."
        )

    @property
    def notes(self) -> list[str]:
        """What else a reader must know: near misses, what is untested, and the blank's class."""
        told = {(each.kind, each.target) for each in (*self, *self.to_review)}
        notes = [
            f"Also confirmed, {each.label}, {each.kind}: {each.reason}."
            for each in self.checks
            if each.verdict == "confirmed" and (each.kind, each.target) not in told
        ]
        rest = [
            x for x in self.checks if x.verdict != "confirmed" and (x.kind, x.target) not in told
        ]
        near = [each for each in rest if each.effect >= WORTH_TELLING]
        notes += [
            f"Not confirmed, {x.label}, {x.kind}: it turns {x.flips:.0%}, and its control "
            f"{x.control:.0%}."
            for x in sorted(near, key=lambda each: -each.effect)[:MOST_TOLD]
        ]
        labels, kinds = defaultdict(list), defaultdict(list)
        for each in rest:
            if each.verdict in ("untested", "inconclusive"):
                labels[each.verdict, each.kind, each.reason].append(each.label)
        for (verdict, kind, reason), some in labels.items():
            where = ", ".join(some) if len(some) <= MOST_TOLD else f"{len(some)} classes"
            kinds[verdict, where, reason].append(kind)
        for (verdict, where, reason), some in kinds.items():
            notes.append(f"{verdict.capitalize()}, {', '.join(some)} in {where}: {reason}.")
        return notes + [f"A blank image gets {self.blank}."] * bool(self.blank)

    def __str__(self) -> str:
        found = [*map(str, self), *(f"To review, {each}" for each in self.to_review)]
        return "\n".join([*filter(None, [self.doubt]), *found, self.checked, *self.notes])

    def __repr__(self) -> str:
        """An empty list would pass for an all-clear."""
        return str(self)

    def assert_clean(self, allow: Allowed = (), strict: bool = False) -> None:
        """Raises an AssertionError if a shortcut is confirmed, or no class could be judged.

        Args:
            allow: What a person has accepted, as pairs of a class's name or number and a kind.
            strict: Fail on what is inconclusive, to review or untested too, and do not just warn.
        """
        failures, doubts = objections_to(self, allow)
        if failures or (strict and doubts):
            raise AssertionError("\n".join(failures + doubts if strict else failures))
        if doubts:
            warnings.warn("\n".join(["No shortcut is confirmed, but:", *doubts]), stacklevel=2)

    def augmentation(self, **options: Any) -> Augmentation:
        """A function of images and labels, in whose batches no confirmed cue goes with a class.

        Args:
            options: `mean`, `std`, `class_names`, `subjects`, `cues` and `config`, as for `test`.
        """
        return Augmentation([each for each in self if each.verdict == "confirmed"], **options)

    def remedy(
        self,
        dataset: Any,
        *,
        transform: Callable[[Tensor], Any] | None = None,
        balance: bool = True,
        image: str | int | None = None,
        label: str | int | None = None,
        **options: Any,
    ) -> Remedied:
        """A Dataset like this one, whose images have been through the `augmentation`.

        Args:
            dataset: Its images are prepared as the model takes them. It may augment at random.
            transform: Is applied to each image afterwards.
            balance: Draw rare classes more often, among the rows of a loader's batch.
            image: With `label`, the key or place of that part of an item, if it is in doubt.
            options: As for `augmentation`, and the `device` on which subjects are found.
        """
        mended = Remedied(dataset, self.augmentation(**options), transform)
        mended.prepare(image, label, balance, options.get("device"))
        return mended

    def save(self, path: str | PathLike[str]) -> None:
        """Write them to a path or an fsspec URL, whole or not at all."""
        checks = list(map(vars, self.checks))
        plain = {"findings": to_plain(self), "to_review": to_plain(self.to_review)}
        storage.write_findings(path, vars(self) | {"checks": checks} | plain)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Findings":
        """No code in the file is run."""

        def build(content: dict[str, Any]) -> Findings:
            checks = [Check(**with_tuples(each)) for each in content.pop("checks")]
            content["to_review"] = map(from_plain, content["to_review"])
            return Findings(map(from_plain, content.pop("findings")), checks=checks, **content)

        return storage.read_findings(path, build)
