"""What an audit returns: every check, and the shortcuts among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from .. import storage
from ..config import REXConfig, checked_config
from ..drawing import Channels, checked_colours
from ..drawing.panels import Colours, draw_box, fitted
from ..drawing.sheets import Figure, Strip, lay_out
from ..engine import checked_once, random_state_kept
from ..loading.datasets import Example
from .evidence import FEWEST_PAIRS, Evidence, Verdict
from .kinds import Box, Cue, Exhibit, Spot, checked_changes, cue_class
from .remedy import Remedied, TrainingSource
from .sample import Normalisation, Sample, drawn
from .sources import DataSource, Source, in_batches
from .subjects import checked_subjects
from .trials import Trial

PICTURE_SIDE, THUMBNAIL_SIDE, MOST_THUMBNAILS = 150, 80, 200
PICTURE_COLUMNS = 9
MOST_TOLD = 3  # of the effects under their threshold, and of the reasons for no verdict
WORTH_TELLING = 0.1
NEAR_CHANCE = 0.15  # as a share of the way from chance to perfect
OTHER_SPREAD = 1.8  # inputs whose spread differs by this factor are normalised otherwise


@dataclass(frozen=True, eq=False, kw_only=True)
class Check:
    """What is known of one kind of cue in one class. What was not measured is None.

    Attributes:
        target: The class, which is called `label`. That is its own name if `is_named`.
        verdict: "confirmed", "cleared" or "untested", for a `reason`.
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
    def about(kind: str, target: int, names: Mapping[int, str], **outcome: Any) -> "Check":
        label = name_of(target, names)
        return Check(kind=kind, target=target, label=label, is_named=target in names, **outcome)

    @staticmethod
    def of(trial: Trial, names: Mapping[int, str], tests: int) -> "Check":
        evidence, threshold = trial.evidence, trial.threshold
        verdict = evidence.verdict(threshold, tests)
        reason = {
            "confirmed": f"it turns at least {threshold:.0%} more than its control",
            "cleared": f"it turns under {threshold:.0%} more than its control",
            "untested": "its effect is too near the threshold to tell. Give more images",
        }[verdict]
        if evidence.pairs < FEWEST_PAIRS:
            reason = f"under {FEWEST_PAIRS} images of other classes could be changed. Give more"
            reason = trial.cue.obstacle(trial.sample) or reason
        outcome = {"verdict": verdict, "reason": reason} | _figures(evidence)
        return Check.about(trial.cue.kind, trial.target, names, **outcome)

    @property
    def effect(self) -> float:
        return (self.flips or 0) - (self.control or 0)


def _figures(evidence: Evidence) -> dict[str, Any]:
    if evidence.pairs < FEWEST_PAIRS:
        return {}
    names = "flips", "control", "interval"
    return {name: getattr(evidence, name) for name in names} | {"trials": evidence.pairs}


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
    boxes: list[Box] | None = None
    names: list[str | None] = field(default_factory=list)
    thumbnails: list[Tensor | None] = field(default_factory=list)
    images: int = 0

    @staticmethod
    def from_trial(trial: Trial, check: Check, names: Mapping[int, str]) -> "Shortcut":
        """Its carriers are still to be found."""
        sample = trial.sample
        return Shortcut(
            **vars(check),
            **sample.normalisation._asdict(),
            cue=trial.cue,
            reliance=trial.reliance(),
            exhibits=trial.exhibits(lambda target: name_of(target, names)),
            shape=sample.shape,
            spread=sample.spread,
        )

    def __str__(self) -> str:
        words, label = self.cue.words, self.label
        sentences = [f"{label}: {words.noun}."]
        if self.cue.has_carriers:
            sentences.append(f"It is on {len(self.carriers)} of {self.images} images.")
        if unknown := sum(x is None is y for x, y in zip(self.carriers, self.names, strict=True)):
            sentences.append(f"Which files {unknown} of those are cannot be told from this loader.")
        if self.flips is not None:
            counted = (
                f" ({round(self.flips * self.trials)} of {self.trials})" if self.trials else ""
            )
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
            colours = Colours(list(images), 0, 1)
            pictures = [fitted(colours(each), PICTURE_SIDE) for each in images.float().numpy()]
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
        *,
        class_names: Sequence[str] | None = None,
        mean: Channels | None = None,
        std: Channels | None = None,
        subjects: Any = None,
        cues: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        device: torch.device | str | None = None,
    ) -> "Shortcut":
        """Its effects on another model, and its carriers in `images`, as for `find_shortcuts`.

        Args:
            class_names: That model's, if its classes may be in another order.
            mean: With `std`, the normalisation of `images`, if it is not that of this finding.
            cues: For a cue of your own that was saved, its function again.
        """
        source = data_source(model, images, config, subjects, cues, device)
        with random_state_kept(source.device):
            return retest([self], source, class_names, given_normalisation(mean, std))[0]

    def remedy(self, dataset: Any, **options: Any) -> Remedied:
        """As `Findings.remedy`, for this one alone."""
        return Findings([self]).remedy(dataset, **options)

    def check_images(self, sample: Sample, is_told: bool) -> None:
        """Refuses images that its cue does not fit. `is_told` if their normalisation was given."""
        if sample.shape[0] != self.shape[0]:
            raise ValueError(
                f"The finding has {self.shape[0]} channels, and the images have {sample.shape[0]}."
            )
        if not (is_told or 1 / OTHER_SPREAD < sample.spread / self.spread < OTHER_SPREAD):
            raise ValueError(
                "These images seem to be normalised otherwise than the finding's. Give their mean "
                "and std, or mean=finding.mean and std=finding.std if they are normalised alike."
            )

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
    ) -> None:
        super().__init__(shortcuts)
        self.images, self.judged, self.classes = images, judged, classes
        self.accuracy, self.checks, self.blank = accuracy or {}, list(checks), blank

    @property
    def checked(self) -> str:
        kinds = dict.fromkeys(each.kind for each in self.checks if each.verdict != "untested")
        if not self.judged:
            return f"None of {self.classes} classes could be checked, on {self.images} images."
        return (
            f"Checked {self.judged} of {self.classes} classes, on {self.images} images, and found "
            f"{len(self) or 'none'}.{' Kinds: ' * bool(kinds)}{', '.join(kinds)}{'.' * bool(kinds)}"
        )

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
        told = {(each.kind, each.target) for each in self}
        notes = [
            f"Also confirmed, {each.label}, {each.kind}: {each.reason}."
            for each in self.checks
            if each.verdict == "confirmed" and (each.kind, each.target) not in told
        ]
        near = [x for x in self.checks if x.verdict != "confirmed" and x.effect >= WORTH_TELLING]
        notes += [
            f"Not confirmed, {x.label}, {x.kind}: it turns {x.flips:.0%}, and its control "
            f"{x.control:.0%}."
            for x in sorted(near, key=lambda each: -each.effect)[:MOST_TOLD]
        ]
        labels, kinds = defaultdict(list), defaultdict(list)
        for each in self.checks:
            if each.verdict == "untested":
                labels[each.kind, each.reason].append(each.label)
        for (kind, reason), some in labels.items():
            where = ", ".join(some) if len(some) <= MOST_TOLD else f"{len(some)} classes"
            kinds[where, reason].append(kind)
        notes += [
            f"Untested, {', '.join(x)} in {where}: {why}." for (where, why), x in kinds.items()
        ]
        return notes + [f"A blank image gets {self.blank}."] * bool(self.blank)

    def __str__(self) -> str:
        return "\n".join([*filter(None, [self.doubt]), *map(str, self), self.checked, *self.notes])

    def __repr__(self) -> str:
        """An empty list would pass for an all-clear."""
        return str(self)

    def remedy(
        self,
        dataset: Any,
        *,
        transform: Callable[[Tensor], Any] | None = None,
        balance: bool = True,
        mean: Channels | None = None,
        std: Channels | None = None,
        subjects: Any = None,
        cues: Mapping[str, Callable[[Tensor], Tensor]] | None = None,
        config: REXConfig | None = None,
        device: torch.device | str | None = None,
    ) -> Remedied:
        """A Dataset like this one, in which no confirmed cue goes with a class.

        Args:
            dataset: It must give the same pixels each time, prepared as the model takes them.
            transform: Your augmentation, which comes after the remedy.
            balance: Draw the classes equally often.
            device: Where subjects and carriers are found, once. The rest is as for `test`.
        """
        # A doubtful mask costs one image, while a background that stays keeps the shortcut.
        given = {
            "subjects": checked_subjects(subjects, is_strict=False),
            "changes": checked_changes(cues),
        }
        source = TrainingSource(dataset, checked_config(config), device, **given)
        confirmed = [each for each in self if each.verdict == "confirmed"]
        confirmed.sort(key=lambda each: not each.cue.replaces_all)  # or it would cover the others
        with random_state_kept(source.device):
            return Remedied(confirmed, source, given_normalisation(mean, std), transform, balance)

    def save(self, path: str | PathLike[str]) -> None:
        """Write them to a path or an fsspec URL, whole or not at all."""
        checks = list(map(vars, self.checks))
        storage.write_findings(path, vars(self) | {"checks": checks, "findings": _to_plain(self)})

    @staticmethod
    def load(path: str | PathLike[str]) -> "Findings":
        """No code in the file is run."""

        def build(content: dict[str, Any]) -> Findings:
            checks = [Check(**_with_tuples(each)) for each in content.pop("checks")]
            return Findings(map(_from_plain, content.pop("findings")), checks=checks, **content)

        return storage.read_findings(path, build)


def name_of(target: int | None, names: Mapping[int, str]) -> str:
    return "failed" if target is None else names.get(target, f"class {target}")


def data_source(
    model: Any, images: Any, config: Any, subjects: Any, cues: Any, device: Any
) -> DataSource:
    given = {"subjects": checked_subjects(subjects), "changes": checked_changes(cues)}
    return DataSource(model, images, checked_config(config), device, **given)


def given_normalisation(mean: Channels | None, std: Channels | None) -> Normalisation | None:
    return None if mean is None and std is None else Normalisation(*checked_colours(mean, std))


def with_carriers(shortcuts: Sequence[Shortcut], source: Source) -> list[Shortcut]:
    """Scans all the images once. That needs no model."""

    def scan() -> tuple[int, list[list[tuple[Example, tuple[Spot, Tensor | None]]]]]:
        total, found = 0, [[] for _ in shortcuts]  # type: ignore[var-annotated]
        for examples, images in in_batches(source.scan()):
            total += len(examples)
            for each, carriers in zip(shortcuts, found, strict=True):
                pixels = Normalisation(each.mean, each.std).to_pixels(images.cpu())
                spots = [
                    x
                    for some in pixels.split(source.batch(pixels.shape))
                    for x in each.cue.spot(some.to(source.device))
                ]
                for example, spot, image in zip(examples, spots, pixels, strict=True):
                    if spot:
                        small = _thumbnail(image) if len(carriers) < MOST_THUMBNAILS else None
                        carriers.append((example, (spot, small)))
        return total, found

    if not shortcuts:
        return []
    totals, by_process = zip(*source.gather(scan), strict=True)
    done = []
    for at, each in enumerate(shortcuts):
        carriers = source.placed([pair for found in by_process for pair in found[at]])
        carriers.sort(key=lambda pair: (pair[0].index is None, pair[0].index or 0, pair[0].key))
        facts: dict[str, Any] = {
            "carriers": [example.index for example, _ in carriers],
            "names": [example.file for example, _ in carriers],
            "images": sum(totals),
            "boxes": [spot for _, (spot, _) in carriers if isinstance(spot, tuple)] or None,
            "thumbnails": [small for _, (_, small) in carriers],
        }
        done.append(replace(each, **facts))
    return done


def _thumbnail(pixels: Tensor) -> Tensor:
    size = [
        max(each * THUMBNAIL_SIDE // max(*pixels.shape[1:], THUMBNAIL_SIDE), 1)
        for each in pixels.shape[1:]
    ]
    return (255 * adaptive_avg_pool2d(pixels, size).clamp(0, 1)).round().byte()  # type: ignore[arg-type]


@checked_once()
def retest(
    shortcuts: Sequence[Shortcut],
    source: Source,
    class_names: Sequence[str] | None,
    normalisation: Normalisation | None,
) -> list[Shortcut]:
    """The same questions, of another model and other images."""
    first, tested = shortcuts[0], []
    sample = Sample(source, drawn(source), normalisation or Normalisation(first.mean, first.std))
    first.check_images(sample, is_told=normalisation is not None)
    for each in shortcuts:
        target, names = (
            _target_in(each, class_names, source.classes),
            dict(enumerate(class_names or ())),
        )
        names = names or ({target: each.label} if each.is_named else {})
        trial = Trial(sample, target, each.cue.moved_to(sample, each.shape[1:]))
        check = Check.of(trial, names, len(shortcuts))
        tested.append(Shortcut.from_trial(trial, check, names))
    return with_carriers(tested, source)


def _target_in(shortcut: Shortcut, class_names: Sequence[str] | None, classes: int) -> int:
    targets = [shortcut.target]
    if class_names is not None and shortcut.is_named:
        named = [
            at
            for at, name in enumerate(class_names)
            if name.casefold() == shortcut.label.casefold()
        ]
        targets = targets if shortcut.target in named else named
    if len(targets) != 1 or targets[0] >= classes:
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
        return value._asdict() | {"images": (255 * value.images.clamp(0, 1)).round().byte().numpy()}
    if isinstance(value, list):
        return list(map(_to_plain, value))
    if callable(value):
        return None
    return value.numpy() if isinstance(value, Tensor) else value


def _from_plain(content: dict[str, Any]) -> Shortcut:
    cue = {k: torch.from_numpy(v) if hasattr(v, "dtype") else v for k, v in content["cue"].items()}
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
