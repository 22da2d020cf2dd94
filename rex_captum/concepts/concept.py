"""What `find_concepts` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import storage
from ..drawing.sheets import Figure, Strip, lay_out
from .crops import Crop

PICTURE_SIDE, PICTURED = 112, 8
ROWS_IN_A_COLUMN, MOST_ROWS = 12, 160
MOST_NAMED = 5


class Provenance(NamedTuple):
    """Where a member comes from.

    Attributes:
        name: What to call its image.
        fingerprint: Of the image's pixels, which finds its set again.
        number: Its place in that set.
        truth: The image's true class, if the model's is a mistake.
    """

    name: str
    fingerprint: str
    number: int
    truth: str | None


class ClassTally(NamedTuple):
    """What was grouped of one class.

    Attributes:
        searched: How many of its images were searched, of which `explained` have an explanation.
        mistakes: How many of the explained ones get the class wrongly. None without labels.
        explanations: How many those have, of which `ungrouped` fit no concept.
    """

    target: int
    label: str
    searched: int
    explained: int
    mistakes: int | None
    explanations: int
    ungrouped: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Concept:
    """Explanations of one class that look alike. Each has been shown to give the class alone.

    Attributes:
        number: Its place among the class's concepts, from 1 for the commonest.
        members: Pairs of an image's index and a bool mask. Typical ones of different images lead.
        area: The median share of its image that a member covers.
        confidence: The class's median probability under a member.
        tally: Of its class.
        provenance: Of each member.
        crops: Of the leading members.
    """

    number: int
    members: list[tuple[int | None, Tensor]]
    area: float
    confidence: float
    tally: ClassTally
    provenance: list[Provenance]
    crops: list[Crop]

    @property
    def target(self) -> int:
        return self.tally.target

    @property
    def label(self) -> str:
        return self.tally.label

    @property
    def images(self) -> int:
        """How many it is in."""
        return len({each.fingerprint for each in self.provenance})

    @property
    def share(self) -> float:
        """Of the class's explained images."""
        return self.images / self.tally.explained

    @property
    def mistakes(self) -> int | None:
        """How many of its images get the class wrongly. None without labels."""
        wrong = {each.fingerprint for each in self.provenance if each.truth is not None}
        return None if self.tally.mistakes is None else len(wrong)

    @property
    def facts(self) -> str:
        facts = f"alone gives it in {self.images} of {self.tally.explained} images"
        if self.tally.mistakes:
            facts += f", and in {self.mistakes} of {_counted(self.tally.mistakes, 'mistake')}"
        return f"{facts}. Area {self.area:.0%}, confidence {self.confidence:.0%}."

    def __str__(self) -> str:
        return f"{self.label}, concept {self.number}, {self.facts}"

    def __repr__(self) -> str:
        return f"Concept({str(self)!r})"

    def strip(self) -> Strip:
        """Its row in a picture."""
        shown = list(zip(self.crops[:PICTURED], self.members, self.provenance, strict=False))
        pictures = [x.picture(mask, PICTURE_SIDE, self.number - 1) for x, (_, mask), _ in shown]
        captions = [
            PureWindowsPath(each.name).name if each.truth is None else f"really {each.truth}"
            for _, _, each in shown
        ]
        title = f"{self.label[:24]}, concept {self.number}, {self.facts}"
        gap = PICTURED - len(pictures)  # so that each concept has a row of its own
        return Strip(title, pictures + [_blank()] * gap, captions + [""] * gap)

    def plot(self) -> Figure:
        """Typical members from different images."""
        return lay_out([self.strip()], PICTURED)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def save(self, path: str | PathLike[str]) -> None:
        Concepts([self], [self.tally]).save(path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Concept":
        """The first in a file. `Concepts.load` gives them all."""
        if not (found := Concepts.load(path)):
            raise ValueError(f"{path} holds no concept. Use Concepts.load.")
        return found[0]


class Concepts(list[Concept]):
    """Class by class, and the commonest first within each.

    Attributes:
        classes: A tally for each class that was grouped.
        left_out: By reason, the names of those that were not.
        plain: Why plain colour and texture stood in for DINOv2, if they did.
    """

    def __init__(
        self,
        concepts: Iterable[Concept] = (),
        classes: Iterable[ClassTally] = (),
        left_out: dict[str, list[str]] | None = None,
        plain: str | None = None,
    ) -> None:
        super().__init__(concepts)
        self.classes, self.left_out, self.plain = list(classes), left_out or {}, plain

    def of(self, target: int) -> "Concepts":
        """Those of one class."""
        tallies = [tally for tally in self.classes if tally.target == target]
        return Concepts([each for each in self if each.target == target], tallies, {}, self.plain)

    def summary(self, tally: ClassTally) -> str:
        """The sentences about one class."""
        count = len(self.of(tally.target))
        if count:
            text = f"{tally.label} rests on {_counted(count, 'kind')} of evidence."
        else:
            text = f"{tally.label} has no kind of evidence that recurs."
        text += (
            f" No group fits {tally.ungrouped} of {_counted(tally.explanations, 'explanation')}."
        )
        if unexplained := tally.searched - tally.explained:
            text += f" No explanation was found in {unexplained} of {tally.searched} images."
        return text

    @property
    def notes(self) -> list[str]:
        """What was left out, and how the look was told if not by DINOv2."""
        notes = []
        for reason, labels in self.left_out.items():
            more = f" and {len(labels) - MOST_NAMED} more" if len(labels) > MOST_NAMED else ""
            notes.append(f"Left out, {', '.join(labels[:MOST_NAMED])}{more}: {reason}.")
        if self.plain:
            notes.append(f"Grouped by plain colour and texture: {self.plain}.")
        return notes

    def __str__(self) -> str:
        lines = [] if self.classes else ["No class could be grouped."]
        for tally in self.classes:
            lines.append(self.summary(tally))
            lines += [f"  Concept {each.number} {each.facts}" for each in self.of(tally.target)]
        return "\n".join(lines + self.notes)

    def __repr__(self) -> str:
        return str(self)

    def plot(self) -> Figure:
        """A row for each concept. Many rows stand in two columns."""
        strips = [each.strip() for each in self[:MOST_ROWS]]
        bare = [self.summary(tally) for tally in self.classes if not self.of(tally.target)]
        said = [*bare[:MOST_NAMED], *self.notes] if self.classes else [str(self)]
        if len(self) > MOST_ROWS:
            said.append(f"These are {MOST_ROWS} of {len(self)}. Use of(target).plot() for others.")
        empty, columns = Strip("", [_blank()] * PICTURED, [""] * PICTURED), PICTURED
        if len(strips) > ROWS_IN_A_COLUMN:
            half, columns = -(-len(strips) // 2), 2 * PICTURED + 1
            lefts = [
                Strip(title, [*pictures, _blank()], [*captions, ""])  # with a gutter
                for title, pictures, captions in strips[:half]
            ]
            strips = [x for pair in zip(lefts, [*strips[half:], empty], strict=False) for x in pair]
        return lay_out(strips or [empty], columns, heading=" ".join(said))

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def save(self, path: str | PathLike[str]) -> None:
        """Write them to a path or an fsspec URL, whole or not at all."""
        classes = [tally._asdict() for tally in self.classes]
        content = vars(self) | {"classes": classes, "concepts": list(map(_to_plain, self))}
        storage.write_concepts(path, content)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Concepts":
        """No code in the file is run."""

        def build(content: dict[str, Any]) -> Concepts:
            classes = [ClassTally(**each) for each in content.pop("classes")]
            return Concepts(map(_from_plain, content.pop("concepts")), classes, **content)

        return storage.read_concepts(path, build)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _blank() -> np.ndarray:
    return np.full((1, PICTURE_SIDE, 3), 255, np.uint8)


def _to_plain(concept: Concept) -> dict[str, Any]:
    members = [
        {"index": index, "shape": list(mask.shape), "mask": storage.pack_bits(mask.numpy())}
        for index, mask in concept.members
    ]
    return vars(concept) | {
        "members": members,
        "tally": concept.tally._asdict(),
        "provenance": [each._asdict() for each in concept.provenance],
        "crops": [crop._asdict() | {"pixels": crop.pixels.numpy()} for crop in concept.crops],
    }


def _from_plain(content: dict[str, Any]) -> Concept:
    content["members"] = [
        (each["index"], torch.from_numpy(storage.unpack_bits(each["mask"], each["shape"])))
        for each in content["members"]
    ]
    content["tally"] = ClassTally(**content["tally"])
    content["provenance"] = [Provenance(**each) for each in content["provenance"]]
    content["crops"] = [
        Crop(torch.from_numpy(each["pixels"]), each["left"], each["top"])
        for each in content["crops"]
    ]
    return Concept(**content)
