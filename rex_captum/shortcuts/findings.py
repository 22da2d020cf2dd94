"""What an audit returns: every check, and the shortcuts among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from .. import storage
from ..config import REXConfig
from ..drawing.panels import draw_box, fitted
from ..drawing.sheets import Figure, Strip, lay_out
from ..engine import checked_once, random_state_kept
from ..normalisation import AS_PIXELS, Normalisation, in_eight_bits
from .carriers import carriers_of
from .detector import Detector
from .evidence import FEWEST_PAIRS
from .kinds import Corners, Cue, Exhibit, cue_class
from .necessity import NEEDED
from .remedy import Remedied, TrainingSource
from .sample import Sample
from .sources import DataSource, Source
from .trials import Check, Trial

PICTURE_SIDE, PICTURE_COLUMNS = 150, 9
MOST_TOLD = 3  # of the effects under their threshold, and of the reasons for no verdict
WORTH_TELLING = 0.1
NEAR_CHANCE = 0.15  # as a share of the way from chance to perfect
OTHER_SPREAD = 1.8  # inputs whose spread differs by this factor are normalised otherwise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shortcut(Check):
    """Something that gives a class, and what changing images has shown of it.

    Attributes:
        reliance: The share of its carriers in the target class that change class without it.
        carriers: The indices of the images that carry it. One that cannot be known is None.
        boxes: Where each does: left, top, right and bottom, in pixels. None if it is everywhere.
        names: Each carrier's file, or None.
        thumbnails: A small picture of each carrier in 8 bits, or None after the first 200.
        images: How many images were scanned.
        mean: With `std`, the images' normalisation, as it was given or guessed.
        shape: That of one image, and `spread` the standard deviation of its values.
    """

    cue: Cue
    reliance: float | None
    exhibits: list[Exhibit]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    shape: tuple[int, ...]
    spread: float
    carriers: list[int | None] = field(default_factory=list)
    boxes: list[Corners] | None = None
    names: list[str | None] = field(default_factory=list)
    thumbnails: list[Tensor | None] = field(default_factory=list)
    images: int = 0

    @staticmethod
    def of(trial: Trial, check: Check) -> "Shortcut":
        """Its carriers are still to be found."""
        return Shortcut(
            **vars(check),
            **trial.sample.normalisation._asdict(),
            cue=trial.cue,
            reliance=trial.reliance(),
            exhibits=trial.exhibits(),
            shape=trial.sample.shape,
            spread=trial.sample.spread,
        )

    @property
    def carrier_names(self) -> list[str | None]:
        """What to call each carrier: its file, or else its index. None if neither is known."""
        pairs = zip(self.names, self.carriers, strict=True)
        return [name or (None if at is None else f"image {at}") for name, at in pairs]

    def __str__(self) -> str:
        words, label = self.cue.words, self.label
        sentences = [f"{label}: {words.noun}."]
        if self.cue.has_carriers:
            sentences.append(f"It is on {len(self.carriers)} of {self.images} images.")
        if unknown := self.carrier_names.count(None):
            sentences.append(f"Which files {unknown} of those are cannot be told from this loader.")
        if self.flips is not None:
            turned = round(self.flips * (self.trials or 0))
            counted = f" ({turned} of {self.trials})" if self.trials else ""
            sentences.append(f"{words.added} it turns {self.flips:.0%} into {label}{counted}.")
            sentences.append(f"{words.control} turns {self.control:.0%}.")
        if self.reliance is not None:
            sentences.append(f"Without it, {self.reliance:.0%} of its carriers change class.")
        if self.verdict != "confirmed":
            sentences.append(f"It is {self.verdict}: {self.reason}.")
        return " ".join(sentences)

    def __repr__(self) -> str:
        return f"Shortcut({str(self)!r})"

    def plot(self) -> Figure:
        """Some of its carriers, and other images with the cue and with its control."""
        blank = Strip("", [torch.full((1, PICTURE_SIDE, 3), 255).byte().numpy()], [""])
        return lay_out(self.strips() or [blank], PICTURE_COLUMNS, heading=str(self))

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def strips(self) -> list[Strip]:
        """The rows of `plot`, each a title, RGB pictures and their captions."""
        strips = []
        for title, images, captions, boxes in self.exhibits:
            pictures = [fitted(AS_PIXELS.picture(x), PICTURE_SIDE) for x in images.float().numpy()]
            for picture, box in zip(pictures, boxes, strict=False):
                if any(box):
                    draw_box(picture, box, PICTURE_SIDE / max(images.shape[2:]))
            strips.append(Strip(title, pictures, captions))
        return strips

    def test(
        self,
        model: Callable[..., Any],
        images: Any,
        config: REXConfig | None = None,
        **options: Any,
    ) -> "Shortcut":
        """Its effects on another model, and its carriers in `images`.

        Args:
            options: Those of `find_shortcuts`. Give `class_names` if that model's may be in another
                order, `mean` and `std` if they are not this finding's, and a saved cue's function.
        """
        return retest([self], DataSource(model, images, config, **options))[0]

    def remedy(self, dataset: Any, **options: Any) -> Remedied:
        """As `Findings.remedy`, for this one alone."""
        is_accepted = self.reason == NEEDED  # by whoever calls this on an item for review
        finding = replace(self, verdict="confirmed") if is_accepted else self
        return Findings([finding]).remedy(dataset, **options)

    def save(self, path: str | PathLike[str]) -> None:
        Findings([self], self.images).save(path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Shortcut":
        """The strongest in a file. `Findings.load` gives them all."""
        if not (found := Findings.load(path)):
            raise ValueError(f"{path} holds no finding. Use Findings.load.")
        return found[0]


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

    def remedy(
        self,
        dataset: Any,
        *,
        transform: Callable[[Tensor], Any] | None = None,
        balance: bool = True,
        **options: Any,
    ) -> Remedied:
        """A Dataset like this one, in which no confirmed cue goes with a class.

        Args:
            dataset: It must give the same pixels each time, prepared as the model takes them.
            transform: Your augmentation, which comes after the remedy.
            balance: Draw the classes equally often.
            options: As for `test`. Subjects and carriers are found once, on the `device`.
        """
        source = TrainingSource(dataset, **options)
        confirmed = [each for each in self if each.verdict == "confirmed"]
        confirmed.sort(key=lambda each: not each.cue.replaces_all)  # or it would cover the others
        with random_state_kept(source.device):
            first, cues = _moved(confirmed, source, 64)
            targets = [finding.target for finding in confirmed]
            return Remedied(cues, targets, source, first, transform, balance)

    def save(self, path: str | PathLike[str]) -> None:
        """Write them to a path or an fsspec URL, whole or not at all."""
        checks = list(map(vars, self.checks))
        plain = {"findings": _to_plain(self), "to_review": _to_plain(self.to_review)}
        storage.write_findings(path, vars(self) | {"checks": checks} | plain)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Findings":
        """No code in the file is run."""

        def build(content: dict[str, Any]) -> Findings:
            checks = [Check(**_with_tuples(each)) for each in content.pop("checks")]
            content["to_review"] = map(_from_plain, content["to_review"])
            return Findings(map(_from_plain, content.pop("findings")), checks=checks, **content)

        return storage.read_findings(path, build)


def with_carriers(shortcuts: Sequence[Shortcut], sample: Sample) -> list[Shortcut]:
    found = carriers_of([each.cue for each in shortcuts], sample.source, sample.normalisation)
    return [replace(each, **facts) for each, facts in zip(shortcuts, found, strict=True)]


@checked_once()
def retest(shortcuts: Sequence[Shortcut], source: Source) -> list[Shortcut]:
    """The same questions, of another model and other images."""
    with random_state_kept(source.device):
        sample, cues = _moved(shortcuts, source, source.room)
        targets = [_target_in(each, source) for each in shortcuts]
        source.names = source.names or {x.target: x.label for x in shortcuts if x.is_named}
        trials = [Trial(sample, *pair) for pair in zip(targets, cues, strict=True)]
        return with_carriers([Shortcut.of(x, x.check(len(trials))) for x in trials], sample)


def _moved(shortcuts: Sequence[Shortcut], source: Source, count: int) -> tuple[Sample, list[Cue]]:
    """A sample of other images, and the cues as they fit those."""
    own = next((Normalisation(each.mean, each.std) for each in shortcuts), None)
    sample = Sample(source, source.drawn(count), source.normalisation or own)
    for each in shortcuts:
        if sample.shape[0] != each.shape[0]:
            raise ValueError(
                f"The finding has {each.shape[0]} channels, and the images have {sample.shape[0]}."
            )
        is_alike = 1 / OTHER_SPREAD < sample.spread / each.spread < OTHER_SPREAD
        if not (is_alike or source.normalisation):
            raise ValueError(
                "These images seem to be normalised otherwise than the finding's. Give their mean "
                "and std, or mean=finding.mean and std=finding.std if they are normalised alike."
            )
    return sample, [each.cue.moved_to(sample, each.shape[1:]) for each in shortcuts]


def _target_in(shortcut: Shortcut, source: Source) -> int:
    targets = [shortcut.target]
    if source.names and shortcut.is_named:
        named = [at for at, x in source.names.items() if x.casefold() == shortcut.label.casefold()]
        targets = targets if shortcut.target in named else named
    if len(targets) != 1 or targets[0] >= source.classes:
        raise ValueError(
            f"The finding is of {shortcut.label}, and this model has no one class of that name or "
            "number. Give it the class names that the finding was made with."
        )
    return targets[0]


def _to_plain(value: Any) -> Any:
    if isinstance(value, Shortcut | Cue):
        plain = {each.name: _to_plain(getattr(value, each.name)) for each in fields(value)}
        return plain if isinstance(value, Shortcut) else {"type": type(value).__name__, **plain}
    if isinstance(value, Exhibit):
        return value._asdict() | {"images": in_eight_bits(value.images).numpy()}
    if isinstance(value, Detector):
        return value._asdict() | {"weights": value.weights.numpy()}
    if isinstance(value, list):
        return list(map(_to_plain, value))
    if callable(value):
        return None
    return value.numpy() if isinstance(value, Tensor) else value


def _from_plain(content: dict[str, Any]) -> Shortcut:
    cue: dict[str, Any]
    cue = {k: torch.from_numpy(v) if hasattr(v, "dtype") else v for k, v in content["cue"].items()}
    if detector := cue.get("detector"):
        cue["detector"] = Detector(**detector | {"weights": torch.from_numpy(detector["weights"])})
    content["cue"] = cue_class(str(cue.pop("type")))(**cue)
    content["exhibits"] = [
        Exhibit(**each | {"images": torch.from_numpy(each["images"]) / 255})
        for each in content["exhibits"]
    ]
    content["thumbnails"] = [x if x is None else torch.from_numpy(x) for x in content["thumbnails"]]
    content["boxes"] = content["boxes"] and list(map(tuple, content["boxes"]))
    return Shortcut(**_with_tuples(content))


def _with_tuples(content: dict[str, Any]) -> dict[str, Any]:
    names = content.keys() & {"interval", "mean", "std", "shape"}
    return content | {name: content[name] and tuple(content[name]) for name in names}
