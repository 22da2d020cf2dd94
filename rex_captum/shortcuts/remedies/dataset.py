"""The augmentation as a Dataset, which also draws rare classes more often."""

import logging
import random
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm.auto import tqdm

from ...engine import plain, random_state_kept, seed_all
from ...storage import pack_bits, unpack_bits
from ..subjects import SubjectsByRow
from .augmentation import NO_CLASS, Augmentation
from .items import as_label, image_path, label_path, part_at, with_part
from .trying_out import doubts_about

SAMPLED, READ_AGAIN, AT_ONCE = 512, 8, 64
UNEVEN = 1.5  # by this factor, before classes are worth balancing
_log = logging.getLogger(__name__)


class Remedied(Dataset):
    """Each item is drawn anew from torch's generator, which workers seed for every epoch.

    Attributes:
        dataset: The user's own, which is never changed.
    """

    def __init__(
        self, dataset: Any, augmentation: Augmentation, transform: Callable | None
    ) -> None:
        if isinstance(dataset, DataLoader | IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError(
                "remedy takes a Dataset with a length. For a loader or a stream, call "
                "findings.augmentation() on each batch."
            )
        if not len(dataset):
            raise ValueError("The dataset is empty.")
        self.dataset, self._augmentation, self._transform = dataset, augmentation, transform
        self._image: tuple[Any, ...] = ()
        self._label: tuple[Any, ...] | None = None
        self._weights: dict[int, float] = {}  # by class, how often it should come for each time
        self._masks: dict[int, tuple[str, tuple[int, ...]]] | None = None  # by row, as packed bits

    def prepare(self, image: Any, label: Any, balance: bool, device: Any = None) -> None:
        """Learns the items' form and classes from a sample, and tries the remedy out on that."""
        mend, device = self._augmentation, torch.device(device or "cpu")
        rows = random.Random(0).sample(range(len(self)), min(len(self), SAMPLED))
        with random_state_kept(device):
            items = [self.dataset[row] for row in rows]
            self._image = image_path(items[0], image)
            self._label = label_path(items, label, mend.targets)
            if not mend.shortcuts:
                return
            if self._label is None:
                warnings.warn(
                    "The remedy cannot tell an item's label, so it does not balance the classes. "
                    "Name its key or place with label=.",
                    stacklevel=3,
                )
            classes = list(map(self._class_of, items))
            self._weights = _weights_of(classes) if balance else {}
            images = list(map(self._image_of, items))
            alike = [at for at, each in enumerate(images) if each.shape == images[0].shape]
            batch, classes = (
                torch.stack([images[at] for at in alike]),
                [classes[at] for at in alike],
            )
            mend.prepared(batch, classes)
            if mend.swaps_backgrounds and self._is_repeatable(rows[:READ_AGAIN]):
                self._find_subjects(device)
            self._check_transform(batch[0])
            masks = self._masks_of([rows[at] for at in alike])
            for doubt in doubts_about(mend, batch, classes, masks):
                warnings.warn(doubt, stacklevel=3)
        _log.warning("rex-captum tried the remedy on a sample of %d images. %r", len(self), mend)

    @property
    def classes(self) -> Any:
        return self.dataset.classes

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        row = range(len(self))[index]
        return self._mended([row], [self.dataset[row]])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Rows give way only to others of the same batch, so that a split keeps to its own."""
        rows = [range(len(self))[index] for index in indices]
        items = [self.dataset[row] for row in rows]
        weights = torch.tensor([self._weights.get(self._class_of(each), 1.0) for each in items])
        if (spare := (weights - 1).clamp(min=0)).any():
            for at in (torch.rand(len(rows)) >= weights).nonzero()[:, 0].tolist():
                rows[at] = rows[int(torch.multinomial(spare, 1))]
                items[at] = self.dataset[rows[at]]  # again, for an augmentation of its own
        return self._mended(rows, items)

    def _mended(self, rows: list[int], items: list[Any]) -> list[Any]:
        images, mended = list(map(self._image_of, items)), []
        for _, run in groupby(range(len(rows)), lambda at: images[at].shape):
            alike = list(run)
            classes = [self._class_of(items[at]) for at in alike]
            batch, masks = torch.stack([images[at] for at in alike]), [rows[at] for at in alike]
            mended += list(self._augmentation.mended(batch, classes, self._masks_of(masks)))
        return list(map(self._with_image, items, mended))

    def _image_of(self, item: Any) -> Tensor:
        return plain(torch.as_tensor(part_at(item, self._image)))

    def _class_of(self, item: Any) -> int:
        label = None if self._label is None else as_label(part_at(item, self._label))
        return NO_CLASS if label is None or label < 0 else label

    def _with_image(self, item: Any, image: Tensor) -> Any:
        is_array = isinstance(part_at(item, self._image), np.ndarray)
        changed = image.numpy() if is_array else image
        return with_part(
            item, self._image, self._transform(changed) if self._transform else changed
        )

    def _masks_of(self, rows: Sequence[int]) -> list[Tensor | None] | None:
        if (known := self._masks) is None:
            return None
        return [torch.from_numpy(unpack_bits(*known[x])) if x in known else None for x in rows]

    def _is_repeatable(self, rows: Sequence[int]) -> bool:
        reads = []
        for seed in range(3):
            seed_all(seed, torch.device("cpu"))
            reads.append([self._image_of(self.dataset[row]) for row in rows])
        return all(
            torch.equal(*pair) for read in reads for pair in zip(read, reads[0], strict=True)
        )

    def _find_subjects(self, device: torch.device) -> None:
        """Once, since these images never change."""
        mend, self._masks = self._augmentation, {}
        if isinstance(mend.subjects, SubjectsByRow):
            mend.subjects.check_count(len(self))
        progress = tqdm(range(len(self)), "Finding subjects", leave=False, delay=2, disable=None)
        images = ((row, self._image_of(self.dataset[row])) for row in progress)
        for _, run in groupby(images, lambda pair: (pair[0] // AT_ONCE, pair[1].shape)):
            rows, some = zip(*run, strict=True)
            batch = torch.stack(some).to(device)
            normalisation, _ = mend.prepared(batch, [NO_CLASS] * len(rows))
            pixels = normalisation.to_pixels(batch.movedim(mend.axis, 1))
            for row, mask in zip(rows, mend.subjects_of(batch, pixels, list(rows)), strict=True):
                if mask is not None:
                    self._masks[row] = pack_bits(mask.numpy()), tuple(mask.shape)
        mend.subjects.forget()

    def _check_transform(self, image: Tensor) -> None:
        if self._transform is None or image.min() > -0.1:
            return
        outputs = [self._image_of(self._with_image(self.dataset[0], image)) for _ in range(8)]
        if any(each.min() >= 0 and each.max() <= 1 for each in outputs):
            raise ValueError(
                "The transform clips the normalised images to between 0 and 1. Leave it in the "
                "dataset, before Normalize: the remedy takes a dataset that augments at random."
            )


def _weights_of(classes: Sequence[int]) -> dict[int, float]:
    counts = Counter(each for each in classes if each != NO_CLASS)
    if not counts or max(counts.values()) < UNEVEN * min(counts.values()):
        return {}
    return {each: counts.total() / len(counts) / count for each, count in counts.items()}
