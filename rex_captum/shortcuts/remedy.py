"""A training set in which confirmed cues no longer go with a class."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm.auto import tqdm

from ..config import REXConfig
from ..engine import random_state_kept, seed_all
from ..loading.datasets import Example, fingerprints
from .kinds import Cue
from .sample import Batch, Normalisation, Sample, drawn
from .sources import DataSource, in_batches
from .subjects import SubjectsByRow

if TYPE_CHECKING:
    from .findings import Shortcut

RATE = 0.5  # at which every class gets a cue
ROWS_READ_TWICE = 8


class _Treatment(NamedTuple):
    """A cue, the rows that carry it, and by class how many of the rest must, to match the most."""

    cue: Cue
    carriers: Tensor
    lacking: Mapping[int, float]


class _PackedMasks:
    def __init__(self, count: int, size: Sequence[int]) -> None:
        self._size = tuple(size)
        self._bits = np.zeros((count, -(-size[0] * size[1] // 8)), np.uint8)

    def __len__(self) -> int:
        return len(self._bits)

    def __setitem__(self, row: int, mask: Tensor | None) -> None:
        self._bits[row] = 0 if mask is None else np.packbits(mask.numpy())

    def __getitem__(self, row: int) -> Tensor | None:
        mask = np.unpackbits(self._bits[row], count=self._size[0] * self._size[1])
        return torch.from_numpy(mask).view(self._size).bool() if mask.any() else None


class Remedied(Dataset):
    """Each item is drawn anew from torch's generator, which workers seed for every epoch.

    Attributes:
        dataset: The user's own, which is never changed.
    """

    def __init__(
        self,
        shortcuts: Sequence["Shortcut"],
        source: "TrainingSource",
        normalisation: Normalisation | None,
        transform: Callable[[Tensor], Any] | None,
        balance: bool,
    ) -> None:
        self.dataset, self._transform, self._axis = source.dataset, transform, source.axis
        first = Sample(source, drawn(source, 64), normalisation or _own(shortcuts))
        for each in shortcuts:
            each.check_images(first, is_told=normalisation is not None)
        self._normalisation, self._shape = first.normalisation, first.shape
        cues = [each.cue.moved_to(first, each.shape[1:]) for each in shortcuts]
        self._masks = _PackedMasks(len(self) * any(x.replaces_all for x in cues), first.shape[1:])
        self._classes, carriers = self._read(source, cues)
        counts = torch.tensor(list(map(Counter(self._classes).get, self._classes)))
        # A row of a common class gives way to one of a rare class, so an even set keeps its rows.
        wanted = (
            len(self) / len(set(self._classes)) / counts if balance and cues else counts / counts
        )
        self._stays, self._spare = wanted.clamp(max=1), (wanted - 1).clamp(min=0).double().cumsum(0)
        source.subjects = SubjectsByRow(self._masks)
        sample = Sample(
            source, list(dict.fromkeys(map(self._row, drawn(source)))), first.normalisation
        )
        self._treatments = [
            _Treatment(cue.for_training(sample), rows, _lacking(rows, self._classes))
            for cue, rows in zip(cues, carriers, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        row = self._row(range(len(self))[index])
        return _with_images(self.dataset[row], lambda image: self._changed(image, row))

    def _row(self, row: int) -> int:
        if torch.rand(()) < self._stays[row]:
            return row
        return int(
            torch.searchsorted(self._spare, self._spare[-1] * torch.rand((), dtype=torch.double))
        )

    def _changed(self, image: Tensor, row: int) -> Any:
        if (inputs := image[None].movedim(self._axis, 1)).shape[1:] != self._shape:
            return image  # the item's other tensors, such as a mask
        mask, own = self._masks[row] if len(self._masks) else None, self._classes[row]
        pixels = self._normalisation.to_pixels(inputs)
        batch = Batch(pixels, [0], [own], [row], inputs, self._axis, self._normalisation, [mask])
        for cue, carriers, lacking in self._treatments:
            is_planted = not carriers[row] and torch.rand(()) < lacking[own]
            # Taking a cue off leaves traces, so every class has it taken off equally often. It
            # goes also if it comes back, or the real one could be told from ours.
            steps = [cue.traces] if is_planted else [cue.remove] * bool(carriers[row])
            is_added = mask is not None if cue.replaces_all else torch.rand(()) < RATE
            for step in steps + [cue.add] * bool(is_added):
                batch = batch._replace(draws=[int(torch.randint(2**31, ()))])
                batch = batch._replace(images=step(batch))
            batch = batch._replace(inputs=self._normalisation.changed(inputs, batch.images))
        image = batch.inputs.movedim(1, self._axis)[0]
        return image if self._transform is None else self._transform(image)

    def _read(self, source: "TrainingSource", cues: Sequence[Cue]) -> tuple[list[int], Tensor]:
        """Each row's class, and whether it carries each cue. Subjects are found on the way."""
        if len(self._masks) and (obstacle := source.subjects.obstacle(self._shape)):
            raise ValueError(f"Backgrounds cannot be swapped: {obstacle}.")
        numbers, carriers = [], torch.zeros(len(cues), len(self), dtype=torch.bool)
        images = tqdm(source.read(source.keys), "Preparing the remedy", len(self), delay=2)
        for examples, some in in_batches(images):
            if (shape := tuple(some.shape[1:])) != self._shape:
                raise ValueError(
                    f"Image {examples[0].key} has the shape {shape}, and others {self._shape}. "
                    "Resize them to one."
                )
            numbers += [each.numbers for each in examples]
            size = source.batch(some.shape)
            for start, inputs in zip(range(0, len(some), size), some.split(size), strict=True):
                rows = [each.key for each in examples[start : start + size]]
                pixels = self._normalisation.to_pixels(inputs := inputs.to(source.device))
                for cue, flags in zip(cues, carriers, strict=True):
                    if not cue.replaces_all:
                        flags[rows] = torch.tensor(list(map(bool, cue.spot(pixels))))
                if len(self._masks):
                    masks = source.subjects.masks(inputs.movedim(1, self._axis), pixels, [*rows])
                    for row, mask in zip(rows, masks, strict=True):
                        self._masks[row] = mask
        # A column of ids is no label.
        columns = (each for each in zip(*numbers, strict=False) if 2 * len(set(each)) <= len(each))
        source.labels = list(next(columns, [0] * len(self)))
        return source.labels, carriers


class TrainingSource(DataSource):
    """It has no model, so each image's label stands in for its prediction."""

    def __init__(self, dataset: Any, config: REXConfig, device: Any, **given: Any) -> None:
        if isinstance(dataset, DataLoader | IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError(
                "remedy takes a Dataset with a length. Make the loader from its result."
            )
        super().__init__(torch.nn.Identity(), dataset, config, device, **given)
        self.dataset, self.labels = dataset, [0] * len(dataset)
        rows, reads = drawn(self, ROWS_READ_TWICE), []
        for seed in range(3):
            with random_state_kept(self.device):
                seed_all(seed, torch.device("cpu"))
                reads.append([fingerprints(image[None]) for _, image in self.read(rows)])
        if reads.count(reads[0]) < len(reads):
            raise ValueError(
                "The dataset gives other pixels each time, so its cues and subjects would move. "
                "Take the random augmentation out of it, and pass that as transform=."
            )

    def classified(self, keys: Sequence[int]) -> Iterator[tuple[list[Example], Tensor]]:
        for examples, images in in_batches(self.read(keys)):
            labels = [self.labels[each.key] for each in examples]
            yield (
                [replace(x, label=y, prediction=y) for x, y in zip(examples, labels, strict=True)],
                images,
            )


def _own(shortcuts: Sequence["Shortcut"]) -> Normalisation | None:
    return next((Normalisation(each.mean, each.std) for each in shortcuts), None)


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
