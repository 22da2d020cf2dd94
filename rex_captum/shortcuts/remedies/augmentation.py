"""The remedy's one mechanism: a change to batches, after which no cue goes with a class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ...engine import plain, random_state_kept
from ...normalisation import Normalisation
from ..kinds import BackgroundCue, Cue
from ..moving import moved, target_in
from ..sample import Batch, Change, Sample
from ..sources import Batches, DataSource
from ..subjects import SubjectsByRow, checked_subjects

if TYPE_CHECKING:
    from ..shortcut import Shortcut

SPREAD = 0.9  # the share of every class that gets a cue which cannot be taken off
USUAL_SHARE = 0.9  # of a class that carries its cue, where that is not known
MOST_SCENES, FEWEST_SCENES = 512, 8
NO_CLASS = -1


class LabelledImages(DataSource):
    """It has no model, so each image's label stands in for its prediction."""

    def __init__(self, images: Tensor, labels: Sequence[int], **options: Any) -> None:
        super().__init__(torch.nn.Identity(), images, **options)
        self._given = labels

    def classified(self, keys: Sequence[int]) -> Batches:
        for some, images in self.batches(keys):
            labels = [self._given[each.key] for each in some]
            pairs = zip(some, labels, strict=True)
            yield [replace(each, label=label, prediction=label) for each, label in pairs], images


class Treatment(NamedTuple):
    """A finding's cue, as it is given to images of one shape."""

    cue: Cue
    target: int
    share: float

    def changes(self, classes: Sequence[int]) -> list[tuple[Change, Tensor]]:
        """Each change, and which images get it this time."""
        draws = torch.rand(len(classes))
        if self.cue.overwrites:
            return [(self.cue.add, draws < 0.5), (self.cue.remove, draws >= 0.5)]
        # Nothing is taken off, since that leaves traces. Its own class gets fewer, and the control
        # instead, so that neither a second copy nor a seam tells the class.
        own_rate = max((SPREAD - self.share) / max(1 - self.share, 1e-9), SPREAD / 2)
        rate = self.share + (1 - self.share) * own_rate
        is_added = draws < torch.where(torch.tensor(classes) == self.target, own_rate, rate)
        is_control = ~is_added & (draws < rate) & self.cue.leaves_seams
        return [(self.cue.add, is_added), (self.cue.control, is_control)]


class Augmentation:
    """Call it on each batch, after any other augmentation. It draws from torch's generator.

    Attributes:
        treated: How many images it has changed, by the finding's number, and under None seen.
    """

    def __init__(self, shortcuts: Sequence["Shortcut"], **options: Any) -> None:
        # A background goes first, or it would cover the other cues.
        self.shortcuts = sorted(shortcuts, key=lambda each: not each.cue.replaces_all)
        self._options = {x: options[x] for x in options.keys() - {"device", "subjects"}}
        empty = LabelledImages(torch.zeros(1, 1, 1, 1), [NO_CLASS], **self._options)
        self.axis, self.subjects = empty.axis, checked_subjects(options.get("subjects"))
        self.targets = [target_in(each, empty) for each in self.shortcuts]
        # A doubtful mask costs one image, while a background that stays keeps the shortcut.
        self.subjects.is_strict = False
        self.treated: Counter[int | None] = Counter()
        self._prepared: dict[tuple[int, ...], tuple[Normalisation, list[Treatment]]] = {}
        self._scenes: dict[tuple[int, ...], Tensor] = {}

    @property
    def swaps_backgrounds(self) -> bool:
        return any(each.cue.replaces_all for each in self.shortcuts)

    def __call__(self, images: Tensor, labels: Any = None) -> tuple[Tensor, Any]:
        """A new batch on the same device, and the labels as they came.

        Args:
            images: As the model takes them.
            labels: Class numbers, or a row of weights for each image. One below 0 is no class.
        """
        if not (isinstance(images, Tensor) and images.ndim == 4 and images.is_floating_point()):
            given = (images.dtype, tuple(images.shape)) if isinstance(images, Tensor) else images
            raise TypeError(
                f"The remedy needs a float tensor (N, C, H, W), prepared as the model takes it, "
                f"and got {given!r:.80}. Call it after your other transforms."
            )
        return self.mended(images, _classes_of(labels, len(images))), labels

    def __repr__(self) -> str:
        lines = [
            f"{each.label}, {each.cue.words.noun}: changed {self.treated[number]} of "
            f"{self.treated[None]} images."
            for number, each in enumerate(self.shortcuts)
        ]
        return "\n".join(lines) or "No shortcut is confirmed, so no image is changed."

    @torch.no_grad()
    def mended(
        self, images: Tensor, classes: list[int], masks: list[Tensor | None] | None = None
    ) -> Tensor:
        """`masks` are the images' subjects, if they are known already."""
        if not (self.shortcuts and len(images)):
            return images.clone()
        inputs = plain(images).movedim(self.axis, 1)
        normalisation, treatments = self.prepared(images, classes)
        pixels, rows = normalisation.to_pixels(inputs), list(range(len(images)))
        if masks is None:
            masks = self.subjects_of(images, pixels)
        draws, looks = torch.randint(2**31, (len(rows),)).tolist(), self.subjects.looks
        batch = Batch(pixels, draws, classes, rows, inputs, self.axis, normalisation, masks, looks)
        self.treated[None] += len(rows)
        for number, treatment in enumerate(treatments):
            if isinstance(cue := treatment.cue, BackgroundCue):
                steps = [self._swap(cue, batch)]
            else:
                steps = treatment.changes(classes)
            for change, is_chosen in steps:
                if chosen := is_chosen.nonzero()[:, 0].tolist():
                    pixels[chosen] = change(batch.rows(chosen)).to(pixels)
                    self.treated[number] += len(chosen)
            batch = batch._replace(inputs=normalisation.changed(batch.inputs, pixels))
        return batch.inputs.movedim(1, self.axis)

    def prepared(self, images: Tensor, classes: list[int]) -> tuple[Normalisation, list[Treatment]]:
        """For images of this shape, from the first such batch."""
        if (shape := tuple(images.shape[1:])) not in self._prepared:
            with random_state_kept(images.device):
                sample, cues = moved(
                    self.shortcuts, LabelledImages(images, classes, **self._options)
                )
                self._prepared[shape] = sample.normalisation, self._treatments(sample, cues)
        return self._prepared[shape]

    def subjects_of(self, images: Tensor, pixels: Tensor, rows: Any = None) -> list[Tensor | None]:
        """None for each, unless backgrounds are swapped. `rows` are their places in a dataset."""
        if not self.swaps_backgrounds:
            return [None] * len(images)
        if obstacle := self.subjects.obstacle(pixels.shape[1:]):
            raise ValueError(f"Backgrounds cannot be swapped: {obstacle}.")
        if rows is None and isinstance(self.subjects, SubjectsByRow):
            raise ValueError(
                "Masks and boxes in the dataset's order do not fit images that are shuffled or "
                "augmented. Give subjects as a function of the images, or leave them to DINOv2."
            )
        return self.subjects.masks(images, pixels, rows or [None] * len(images))

    def _treatments(self, sample: Sample, cues: Sequence[Cue]) -> list[Treatment]:
        shares = [USUAL_SHARE if each.share is None else each.share for each in self.shortcuts]
        return list(
            map(Treatment, [cue.for_training(sample) for cue in cues], self.targets, shares)
        )

    def _swap(self, cue: BackgroundCue, batch: Batch) -> tuple[Change, Tensor]:
        """The backgrounds come from the training's own images, of all classes."""
        shape, scenes = tuple(batch.images.shape[1:]), cue.donors[:0]
        if len(known := self._scenes.get(shape, scenes)) < MOST_SCENES:
            scenes = cue.scenes_in(batch).cpu()
            known = self._scenes[shape] = torch.cat([known, scenes]) if len(known) else scenes
        if len(known) < FEWEST_SCENES:
            known = torch.cat([cue.donors, cue.controls])
        has_subject = torch.tensor([mask is not None for mask in batch.masks])
        return lambda some: cue.give_one_of(some, known), has_subject


def _classes_of(labels: Any, count: int) -> list[int]:
    if labels is None:
        return [NO_CLASS] * count
    numbers = torch.as_tensor(labels)
    if numbers.ndim not in (1, 2) or len(numbers) != count:
        raise ValueError(
            f"There are {count} images, and labels has the shape {tuple(numbers.shape)}. Give a "
            "class number for each."
        )
    numbers = numbers.reshape(count, -1)
    return (numbers.argmax(1) if numbers.shape[1] > 1 else numbers[:, 0].round().long()).tolist()
