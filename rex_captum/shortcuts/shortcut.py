"""One finding: its sentence, its picture, its retest and its remedy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..config import REXConfig
from ..drawing.panels import draw_box, fitted
from ..drawing.sheets import Figure, Strip, lay_out
from ..engine import checked_once, random_state_kept
from ..normalisation import AS_PIXELS, in_eight_bits
from .carriers import carriers_of
from .detector import Detector
from .kinds import Corners, Cue, Exhibit, cue_class
from .necessity import NEEDED
from .remedies import Augmentation, Remedied
from .retesting import retried
from .sample import Sample
from .sources import DataSource, Source
from .trials import Check, Trial

if TYPE_CHECKING:
    from .findings import Findings

PICTURE_SIDE, PICTURE_COLUMNS = 150, 9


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
        share: That of its class which carries it.
        with_cue: Of the class's labelled carriers, how many the model gets right and of how many.
        without_cue: The same of its other images.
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
    share: float | None = None
    with_cue: tuple[int, int] | None = None
    without_cue: tuple[int, int] | None = None

    @staticmethod
    def of(trial: Trial, check: Check) -> "Shortcut":
        """Its carriers are still to be found."""
        with_cue, without_cue = trial.accuracies()
        return Shortcut(
            **vars(check),
            **trial.sample.normalisation._asdict(),
            cue=trial.cue,
            reliance=trial.reliance(),
            exhibits=trial.exhibits(),
            shape=trial.sample.shape,
            spread=trial.sample.spread,
            share=trial.share(),
            with_cue=with_cue,
            without_cue=without_cue,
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
        if self.with_cue and self.without_cue:
            with_it, without = ("{} of {}".format(*x) for x in (self.with_cue, self.without_cue))
            sentences.append(f"Of {label}, {with_it} are right with it, and {without} without.")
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

        It is cleared only if a fresh look at the class finds nothing of its kind either.

        Args:
            options: Those of `find_shortcuts`. Give `class_names` if that model's may be in another
                order, `mean` and `std` if they are not this finding's, and a saved cue's function.
        """
        return retest([self], DataSource(model, images, config, **options))[0]

    def augmentation(self, **options: Any) -> Augmentation:
        """As `Findings.augmentation`, for this one alone. Calling it accepts an item for review."""
        return self._alone().augmentation(**options)

    def remedy(self, dataset: Any, **options: Any) -> Remedied:
        """As `Findings.remedy`, in the same way."""
        return self._alone().remedy(dataset, **options)

    def _alone(self) -> "Findings":
        from .findings import Findings

        return Findings([replace(self, verdict="confirmed") if self.reason == NEEDED else self])

    def save(self, path: str | PathLike[str]) -> None:
        from .findings import Findings  # which is a list of these

        Findings([self], self.images).save(path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Shortcut":
        """The strongest in a file. `Findings.load` gives them all."""
        from .findings import Findings

        if not (found := Findings.load(path)):
            raise ValueError(f"{path} holds no finding. Use Findings.load.")
        return found[0]


def with_carriers(shortcuts: Sequence[Shortcut], sample: Sample) -> list[Shortcut]:
    found = carriers_of([each.cue for each in shortcuts], sample.source, sample.normalisation)
    return [replace(each, **facts) for each, facts in zip(shortcuts, found, strict=True)]


@checked_once()
def retest(shortcuts: Sequence[Shortcut], source: Source) -> list[Shortcut]:
    """The same questions, of another model and other images."""
    with random_state_kept(source.device):
        outcomes = retried(shortcuts, source)
        tested = [Shortcut.of(trial, check) for trial, check in outcomes]
        return with_carriers(tested, outcomes[0][0].sample) if outcomes else []


def to_plain(value: Any) -> Any:
    if isinstance(value, Shortcut | Cue):
        plain = {each.name: to_plain(getattr(value, each.name)) for each in fields(value)}
        return plain if isinstance(value, Shortcut) else {"type": type(value).__name__, **plain}
    if isinstance(value, Exhibit):
        return value._asdict() | {"images": in_eight_bits(value.images).numpy()}
    if isinstance(value, Detector):
        return value._asdict() | {"weights": value.weights.numpy()}
    if isinstance(value, list):
        return list(map(to_plain, value))
    if callable(value):
        return None
    return value.numpy() if isinstance(value, Tensor) else value


def from_plain(content: dict[str, Any]) -> Shortcut:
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
    return Shortcut(**with_tuples(content))


def with_tuples(content: dict[str, Any]) -> dict[str, Any]:
    names = content.keys() & {"interval", "mean", "std", "shape", "with_cue", "without_cue"}
    return content | {name: content[name] and tuple(content[name]) for name in names}
