"""A training set in which confirmed cues no longer go with a class."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm.auto import tqdm

from ..concepts import Looks
from ..engine import random_state_kept, seed_all
from ..loading.datasets import fingerprints
from ..storage import pack_bits, unpack_bits
from .kinds import Cue, Learnt
from .sample import Batch, Change, Sample
from .sources import Batches, DataSource, in_batches
from .subjects import SubjectsByRow

RATE = 0.5  # at which every class gets a cue
SPREAD = 0.9  # the same for one that is not taken off first
ROWS_READ_TWICE = 8


class _Treatment(NamedTuple):
    """A cue, the rows that carry it, and by class how many of the rest must, to match the most."""

    cue: Cue
    target: int
    carriers: Tensor
    lacking: Mapping[int, float]


class Remedied(Dataset):
    """Each item is drawn anew from torch's generator, which workers seed for every epoch.

    Attributes:
        dataset: The user's own, which is never changed.
    """

    def __init__(
        self,
        cues: Sequence[Cue],
        targets: Sequence[int],
        source: "TrainingSource",
        first: Sample,
        transform: Callable[[Tensor], Any] | None,
        balance: bool,
    ) -> None:
        self.dataset, self._transform, self._axis = source.dataset, transform, source.axis
        self._normalisation, self._shape = first.normalisation, first.shape
        self._looks = Looks(uses_dino=False)  # no step of a remedy needs it
        self._masks: dict[int, str] = {}  # by row, as packed bits
        self._classes, carriers = self._read(source, cues)
        counts = torch.tensor(list(map(Counter(self._classes).get, self._classes)))
        # A row of a common class gives way to one of a rare class, so an even set keeps its rows.
        wanted = (len(self) / len(set(self._classes)) if balance and cues else counts) / counts
        self._stays, self._spare = wanted.clamp(max=1), (wanted - 1).clamp(min=0).double().cumsum(0)
        if any(each.replaces_all for each in cues):
            source.subjects = SubjectsByRow(self._mask, len(self))
            rows = list(dict.fromkeys(map(self._row, source.drawn())))
            first = Sample(source, rows, first.normalisation)
        self._treatments = [
            _Treatment(cue.for_training(first), target, flags, _lacking(flags, self._classes))
            for cue, target, flags in zip(cues, targets, carriers, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        row = self._row(range(len(self))[index])
        return _with_images(self.dataset[row], lambda image: self._changed(image, row))

    def _row(self, row: int) -> int:
        if torch.rand(()) < self._stays[row]:
            return row
        draw = self._spare[-1] * torch.rand((), dtype=torch.double)
        return int(torch.searchsorted(self._spare, draw))

    def _mask(self, row: int) -> Tensor | None:
        bits = self._masks.get(row)
        return torch.from_numpy(unpack_bits(bits, self._shape[1:])) if bits else None

    def _changed(self, image: Tensor, row: int) -> Any:
        if (inputs := image[None].movedim(self._axis, 1)).shape[1:] != self._shape:
            return image  # the item's other tensors, such as a mask
        mask, own = self._mask(row), self._classes[row]
        pixels = self._normalisation.to_pixels(inputs)
        batch = Batch(
            pixels, [0], [own], [row], inputs, self._axis, self._normalisation, [mask], self._looks
        )
        for treatment in self._treatments:
            for step in _steps(treatment, row, own, has_subject=mask is not None):
                batch = batch._replace(draws=[int(torch.randint(2**31, ()))])
                batch = batch._replace(images=step(batch))
            batch = batch._replace(inputs=self._normalisation.changed(inputs, batch.images))
        image = batch.inputs.movedim(1, self._axis)[0]
        return image if self._transform is None else self._transform(image)

    def _read(self, source: "TrainingSource", cues: Sequence[Cue]) -> tuple[list[int], Tensor]:
        """Each row's class, and whether it carries each cue. Subjects are found on the way."""
        needs_masks = any(each.replaces_all for each in cues)
        if needs_masks and (obstacle := source.subjects.obstacle(self._shape)):
            raise ValueError(f"Backgrounds cannot be swapped: {obstacle}.")
        numbers, carriers = [], torch.zeros(len(cues), len(self), dtype=torch.bool)
        images = tqdm(source.read(source.keys), "Preparing the remedy", len(self), delay=2)
        for examples, inputs in in_batches(images, source.batch_pixels):
            rows, inputs = [each.key for each in examples], inputs.to(source.device)
            if (shape := tuple(inputs.shape[1:])) != self._shape:
                raise ValueError(
                    f"Image {rows[0]} has the shape {shape}, and others {self._shape}. "
                    "Resize them to one."
                )
            numbers += [each.numbers for each in examples]
            pixels = self._normalisation.to_pixels(inputs)
            for cue, flags in zip(cues, carriers, strict=True):
                if not (cue.replaces_all or isinstance(cue, Learnt)):
                    flags[rows] = torch.tensor(list(map(bool, cue.spot(pixels))))
            if needs_masks:
                masks = source.subjects.masks(inputs.movedim(1, self._axis), pixels, [*rows])
                pairs = zip(rows, masks, strict=True)
                self._masks |= {row: pack_bits(x.numpy()) for row, x in pairs if x is not None}
        # A column of ids is no label.
        columns = (each for each in zip(*numbers, strict=False) if 2 * len(set(each)) <= len(each))
        source.labels = list(next(columns, [0] * len(self)))
        return source.labels, carriers


class TrainingSource(DataSource):
    """It has no model, so each image's label stands in for its prediction."""

    def __init__(self, dataset: Any, **options: Any) -> None:
        if isinstance(dataset, DataLoader | IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError("remedy takes a Dataset with a length. Give its result to the loader.")
        super().__init__(torch.nn.Identity(), dataset, **options)
        # A doubtful mask costs one image, while a background that stays keeps the shortcut.
        self.subjects.is_strict = False
        self.dataset, self.labels = dataset, [0] * len(dataset)
        rows, reads = self.drawn(ROWS_READ_TWICE), []
        for seed in range(3):
            with random_state_kept(self.device):
                seed_all(seed, torch.device("cpu"))
                reads.append([fingerprints(image[None]) for _, image in self.read(rows)])
        if reads.count(reads[0]) < len(reads):
            raise ValueError(
                "The dataset gives other pixels each time, so its cues and subjects would move. "
                "Take the random augmentation out of it, and pass that as transform=."
            )

    def classified(self, keys: Sequence[int]) -> Batches:
        for some, images in self.batches(keys):
            labels = [self.labels[each.key] for each in some]
            pairs = zip(some, labels, strict=True)
            yield [replace(each, label=label, prediction=label) for each, label in pairs], images


def _steps(treatment: _Treatment, row: int, own: int, has_subject: bool) -> list[Change]:
    """The changes that one image gets this time."""
    cue, target, carriers, lacking = treatment
    if isinstance(cue, Learnt):
        # Nothing is taken off, and all classes get it nearly always. Its own class gets fewer, and
        # the control instead, so that neither two of it nor a seam tells the class.
        needed = (SPREAD - cue.share) / max(1 - cue.share, 1e-9)
        own_rate = max(needed, SPREAD / 2)
        usual_rate = cue.share + (1 - cue.share) * own_rate
        draw = torch.rand(())
        if draw < (own_rate if own == target else usual_rate):
            return [cue.add]
        return [cue.control] if draw < usual_rate else []
    # Taking a cue off leaves traces, so every class has it taken off equally often. It goes also if
    # it comes back, or the real one could be told from ours.
    steps: list[Change] = []
    if carriers[row]:
        steps.append(cue.remove)
    elif torch.rand(()) < lacking[own]:
        steps.append(cue.traces)
    if has_subject if cue.replaces_all else torch.rand(()) < RATE:
        steps.append(cue.add)
    return steps


def _lacking(carriers: Tensor, classes: Sequence[int]) -> dict[int, float]:
    counts, carrying = Counter(classes), Counter(compress(classes, carriers.tolist()))
    shares = {each: carrying[each] / count for each, count in counts.items()}
    most = max(shares.values())
    return {each: (most - share) / max(1 - share, 1e-9) for each, share in shares.items()}


def _with_images(item: Any, change: Callable[[Tensor], Any]) -> Any:
    """A copy in the same form."""
    if isinstance(item, Tensor):
        return change(item) if item.ndim == 3 and item.is_floating_point() else item
    if isinstance(item, Mapping):
        (changed := copy(item)).update({key: _with_images(item[key], change) for key in item})  # type: ignore[attr-defined]
        return changed
    if isinstance(item, tuple | list):
        return getattr(item, "_make", type(item))([_with_images(each, change) for each in item])
    return item
