"""What a door hands to the audit: examples that can be read again, and the model that sees them."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from ..concepts import Concept
from ..config import REXConfig, checked_config
from ..engine import plain, random_state_kept
from ..loading.batches import LabelColumn
from ..loading.datasets import Example, Rows
from ..methods import REX, each_or_error
from ..normalisation import Channels, Normalisation
from .subjects import DinoSubjects, Subjects, SubjectsByRow, checked_subjects

T = TypeVar("T")
Examples: TypeAlias = Iterator[tuple[Example, Tensor]]
Batches: TypeAlias = Iterator[tuple[list[Example], Tensor]]
CUES: list[Any] = []  # the kinds that an audit looks for, as classes
MOST_IMAGES = 512
EXPLAINED_IN_CLASS = 16
CPU_PIXELS = 10 * 128 * 128  # in a batch, so that its spectra stay near the cache
PIXELS_AT_ONCE = 64 * 224 * 224


@dataclass
class Source(ABC):
    """Images go in and out as the model takes them, but with their channels first.

    Attributes:
        keys: Those of all examples that can be given to the model.
        room: How many images may be held at once.
        classes: How many the model has, once it has answered.
        classified_so_far: By key, the examples that it has answered for.
        changes: The user's own cues, by name.
        names: Of the classes that have one.
        normalisation: That of the images, if the user has given it.
        measures: What the latest sample has measured of its images.
        explained: By key, masks that are known already to explain its prediction.
        explained_in_class: How many of a class's images are to have some, at most.
        detectors: The stock cues that have been taught, which a later audit may share.
        to_explain: That number for each class, as the audit's budget allows.
    """

    model: Callable[..., Any]
    config: REXConfig
    device: torch.device
    keys: Sequence[int]
    room: int = MOST_IMAGES
    classes: int = 0
    subjects: Subjects = field(default_factory=DinoSubjects)
    changes: Mapping[str, Callable[[Tensor], Tensor] | Concept] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    normalisation: Normalisation | None = None
    classified_so_far: dict[int, Example] = field(default_factory=dict)
    measures: dict[object, Any] = field(default_factory=dict)
    explained: dict[int, Tensor] = field(default_factory=dict)
    explained_in_class: int = EXPLAINED_IN_CLASS
    detectors: dict[object, Any] = field(default_factory=dict)
    to_explain: dict[int, int] = field(default_factory=dict)
    _labels: LabelColumn = field(default_factory=LabelColumn)

    def __post_init__(self) -> None:
        if self.config.multilabel:
            raise ValueError(
                "Shortcuts and concepts are sought in classes that compete, so not with multilabel."
            )

    @property
    def axis(self) -> int:
        """Where the model wants the channels."""
        return self.config.channel_axis or 1

    @property
    def quick_config(self) -> REXConfig:
        """For the explanations that suggest suspects, and those in a finding's picture."""
        return replace(self.config, max_explanations=3, max_passes=150)

    @property
    def kinds(self) -> list[str]:
        """Those that every class is checked for."""
        functions = [name for name, change in self.changes.items() if callable(change)]
        return list(dict.fromkeys([*(each.kind for each in CUES), *functions]))

    def name_of(self, target: int | None) -> str:
        return "failed" if target is None else self.names.get(target, f"class {target}")

    def drawn(self, count: int | None = None) -> list[int]:
        """Random keys, by default as many as there is room for."""
        keys = random.Random(self.config.seed).sample(self.keys, len(self.keys))
        return keys[: count or self.room]

    @abstractmethod
    def read(self, keys: Sequence[int]) -> Examples:
        """Those of the examples that this process has."""

    def batches(self, keys: Sequence[int]) -> Batches:
        return in_batches(self.read(keys), PIXELS_AT_ONCE)

    def scan(self) -> Examples:
        """All of this process's images that carriers are sought in."""
        return self.read(self.keys)

    def count(self) -> int:
        """How many images that is, on all processes."""
        return len(self.keys)

    def placed(self, carriers: list[tuple[Example, T]]) -> list[tuple[Example, T]]:
        """With their places in the dataset, where those take work to establish."""
        return carriers

    @property
    def batch_pixels(self) -> int:
        """How many to work on at once."""
        return CPU_PIXELS if self.device.type == "cpu" else PIXELS_AT_ONCE

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Does the work on every process, and gives each the results of all."""
        return [work()]

    def probabilities(self, images: Tensor, keys: Sequence[int]) -> Sequence[Tensor]:
        """Of every class, for changed copies of these examples."""
        images = images.movedim(1, self.axis).to(self.device)
        return list(REX(self.model, self.config).predict(images).probabilities)

    def explanations(
        self, images: Tensor, keys: Sequence[int], target: int, reference: Tensor
    ) -> list[Tensor]:
        """The masks of these examples, or of changed copies."""
        images, reference = (each.movedim(1, self.axis) for each in (images, reference))
        rex = REX(self.model, self.quick_config, reference=reference)
        return [found.masks for found in rex.explain(images, target=target)]

    def answers(self, images: Tensor, keys: Sequence[int]) -> list[Tensor | Exception]:
        """The same, with the error of any image that the model fails on."""
        return each_or_error(
            lambda rows: self.probabilities(_rows_of(images, rows), [keys[row] for row in rows]),
            range(len(keys)),
        )

    def classified(self, keys: Sequence[int]) -> Batches:
        """Batches with predictions, without the images that the model fails on, unless all do."""
        errors, has_worked = [], False
        for examples, images in self.batches(keys):
            rows = [row for row, each in enumerate(examples) if each.prediction is None]
            answers = self.answers(_rows_of(images, rows), [examples[row].key for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                if isinstance(answer, Exception):
                    errors.append(answer)
                else:
                    examples[row] = replace(examples[row], prediction=int(answer.argmax()))
                    self.classes = len(answer)
            numbers, predictions = [x.numbers for x in examples], [x.prediction for x in examples]
            if known := [row for row, each in enumerate(predictions) if each is not None]:
                has_worked, labels = True, self._labels.labels(numbers, predictions, self.classes)
                labelled = [examples[row].labelled(labels[row]) for row in known]
                self.classified_so_far |= {example.key: example for example in labelled}
                yield labelled, _rows_of(images, known)
        if errors and not has_worked:
            raise errors[0]


class DataSource(Source):
    """A tensor, a Dataset or a DataLoader, with the arguments of `find_shortcuts`."""

    def __init__(
        self,
        model: Callable[..., Any],
        images: Any,
        config: REXConfig | None = None,
        class_names: Sequence[str] | None = None,
        mean: Channels | None = None,
        std: Channels | None = None,
        subjects: Any = None,
        cues: Any = None,
        device: torch.device | str | None = None,
    ) -> None:
        is_module = isinstance(model, torch.nn.Module)
        weights = chain(model.parameters(), model.buffers()) if is_module else []  # type: ignore[attr-defined]
        found = chain(weights, filter(torch.is_tensor, [images, torch.empty(0)]))
        device = next(found).device if device is None else device
        super().__init__(model, checked_config(config), torch.device(device), ())
        self.subjects, self.changes = checked_subjects(subjects), checked_changes(cues)
        self.names, self.normalisation = numbered_names(class_names), Normalisation.given(mean, std)
        with random_state_kept(self.device):
            self._rows = Rows(images)
        self.keys = self._rows.keys
        if isinstance(self.subjects, SubjectsByRow):
            self.subjects.check_count(self._rows.count)

    def read(self, keys: Sequence[int]) -> Examples:
        with random_state_kept(self.device):  # a loader draws its workers' seeds
            for example, image in self._rows.read(keys):
                if image.ndim != 3 or not image.is_floating_point():
                    raise ValueError(
                        "This needs float images (N, C, H, W), prepared as the model "
                        f"takes them, and one is {image.dtype} of shape {tuple(image.shape)}."
                    )
                yield example, plain(image).detach()[None].movedim(self.axis, 1)[0]


def _rows_of(images: Tensor, rows: Sequence[int]) -> Tensor:
    """For rows in order. All of them need no copy."""
    return images if len(rows) == len(images) else images[list(rows)]


def in_batches(images: Iterable[tuple[Example, Tensor]], pixels: int) -> Batches:
    for shape, alike in groupby(images, lambda pair: pair[1].shape):
        while some := list(islice(alike, max(pixels // shape[1:].numel(), 1))):
            yield [example for example, _ in some], torch.stack([image for _, image in some])


def numbered_names(class_names: Sequence[str] | None) -> dict[int, str]:
    return {} if class_names is None else dict(enumerate(map(str, class_names)))


def checked_changes(cues: Any) -> dict[str, Callable[[Tensor], Tensor] | Concept]:
    cues = {} if cues is None else cues
    is_named = isinstance(cues, Mapping) and all(isinstance(name, str) for name in cues)
    if not (is_named and all(callable(x) or isinstance(x, Concept) for x in cues.values())):
        raise TypeError(
            f"cues must be a dict from names to functions of images or concepts, not {cues!r:.60}."
        )
    if clash := cues.keys() & {each.kind for each in CUES}:
        raise ValueError(f"{clash.pop()!r} is a kind of our own. Give your cue another name.")
    return dict(cues)
