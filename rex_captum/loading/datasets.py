"""Reads users' tensors, datasets and loaders so that each image keeps its identity."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from .batches import Images, split_batch

BATCH = 32
_MULTIPLIER = 6364136223846793005
_PIXELS_AT_ONCE = 2**18  # in a CPU's cache, which is six times faster


@dataclass(frozen=True)
class Example:
    """Who an image is. It is settled where the image is read.

    Attributes:
        key: By which its source finds it again.
        index: Its place in the dataset, if that is certain.
        numbers: Those that came with it, until the model shows which is its label.
    """

    key: int
    index: int | None = None
    file: str | None = None
    label: int | None = None
    prediction: int | None = None
    numbers: Sequence[int] = ()

    @property
    def is_mistake(self) -> bool:
        return None not in (self.label, self.prediction) and self.label != self.prediction

    def labelled(self, label: int | None) -> "Example":
        return self if label is None else replace(self, label=label, numbers=())

    def class_by(self, labels: bool) -> int:
        known = self.label if labels and self.label is not None else self.prediction
        return -1 if known is None else known


class Rows:
    """Any of a dataset's rows, in order, however its loader shuffles, samples or collates.

    Attributes:
        keys: The rows that the loader can give. For a stream, its positions.
    """

    def __init__(self, images: Any, batch_fn: Callable[[Any], Any] | None = None) -> None:
        is_indexed = hasattr(images, "__getitem__") and not isinstance(images, str | bytes | dict)
        if not (is_indexed or isinstance(images, data.DataLoader)):
            raise TypeError(
                f"images must be a tensor, a Dataset or a DataLoader, not {type(images).__name__}."
            )
        loader: Any = images if isinstance(images, data.DataLoader) else None
        self._loader = loader = data.DataLoader(images, BATCH) if loader is None else loader
        self._batch_fn = batch_fn
        self._first: list[str] = []
        self._is_tensor = isinstance(images, Tensor)
        self.keys: Sequence[int]
        if is_stream(loader):
            self.keys = range(sum(1 for _ in self._stream()))
        elif isinstance(loader.sampler, data.RandomSampler | data.WeightedRandomSampler):
            self.keys = range(len(loader.dataset))
        else:
            batches = [loader.sampler] if loader.batch_size else loader.batch_sampler
            self.keys = sorted({int(row) for rows in batches for row in rows})

    @property
    def count(self) -> int:
        """Of the dataset's rows, also those that the loader leaves out."""
        return len(self.keys) if is_stream(self._loader) else len(self._loader.dataset)  # type: ignore[arg-type]

    def read(self, keys: Iterable[int]) -> Iterator[tuple[Example, Tensor]]:
        loader, rows = self._loader, sorted(keys)
        if self._is_tensor:
            yield from ((Example(row, row), loader.dataset[row]) for row in rows)
        elif is_stream(loader):
            wanted = set(rows)
            yield from (pair for pair in self._stream() if pair[0].key in wanted)
        else:
            yield from self._by_row([rows[at : at + BATCH] for at in range(0, len(rows), BATCH)])

    def _by_row(self, chunks: list[list[int]]) -> Iterator[tuple[Example, Tensor]]:
        loader = self._loader
        batches = data.DataLoader(
            loader.dataset,
            batch_sampler=chunks,
            collate_fn=partial(_collated_apart, loader.collate_fn),
            num_workers=loader.num_workers,
            worker_init_fn=loader.worker_init_fn,
        )
        for chunk, parts in zip(chunks, batches, strict=True):
            for items, batch in parts:
                images, numbers, files = split_batch(batch, self._batch_fn)
                for at, (row, image) in enumerate(zip(chunk[items], images, strict=False)):
                    file = files[at] if files else file_in(loader.dataset, row)
                    yield Example(row, row, file, numbers=numbers[at]), image

    def _stream(self) -> Iterator[tuple[Example, Tensor]]:
        """A position means something only if the stream starts alike each time."""
        keys, is_steady = count(), None
        for batch in self._loader:
            images, numbers, files = split_batch(batch, self._batch_fn)
            if is_steady is None:
                self._first = self._first or fingerprints(images)
                is_steady = self._first == fingerprints(images)
            for at, (image, key) in enumerate(zip(images, keys, strict=False)):
                file = files[at] if files else None
                yield Example(key, key if is_steady else None, file, numbers=numbers[at]), image


def is_stream(loader: Any) -> bool:
    is_indexed = getattr(loader, "batch_sampler", None) is not None
    return not is_indexed or isinstance(loader.dataset, data.IterableDataset)


def _collated_apart(
    collate: Callable[[list[Any]], Any], items: list[Any]
) -> list[tuple[slice, Any]]:
    """Batches, and whose each is. A user's function may drop or sort, so it gets one item."""
    if collate is data.default_collate:
        try:
            with suppress(RuntimeError):  # their sizes differ
                return [(slice(None), collate(items))]
        except TypeError as error:
            raise TypeError(
                "The dataset must give tensors, prepared as the model takes them. Give it the "
                f"model's transform, with with_transform if it is Hugging Face's. ({error})"
            ) from None
    parts, errors = [], []
    for at, item in enumerate(items):
        try:
            parts.append((slice(at, at + 1), collate([item])))
        except Exception as error:  # it has skipped its only item
            errors.append(error)
    if errors and not parts and any(item is not None for item in items):
        raise errors[0]
    return [(at, batch) for at, batch in parts if batch is not None]


def fingerprints(images: Images) -> list[str]:
    """An id for each image."""
    if not isinstance(images, Tensor):
        return [fingerprints(each[None])[0] for each in images]
    totals = checksums(images.flatten(1)).tolist()
    return [hashlib.blake2b(b"%d" % total, digest_size=8).hexdigest() for total in totals]


def checksums(rows: Tensor) -> Tensor:
    """In integer arithmetic on their device, which is exact everywhere."""
    weights, sums = torch.arange(1, rows.shape[1] + 1, device=rows.device) * _MULTIPLIER, []
    for chunk in rows.split(_PIXELS_AT_ONCE * (1 if rows.is_cpu else 16) // (len(weights) + 1) + 1):
        mixed = chunk.float().contiguous().view(torch.int32).long().add_(weights).mul_(_MULTIPLIER)
        sums.append(mixed.bitwise_xor_(mixed >> 29).sum(1) * _MULTIPLIER)
    return torch.cat(sums)


def file_in(dataset: Any, index: int) -> str | None:
    """An image's path from the root of an ImageFolder or its like, also through subsets."""
    while isinstance(dataset, data.Subset):
        dataset, index = dataset.dataset, dataset.indices[index]
    entry = getattr(dataset, "samples", None)
    entry = entry[index] if isinstance(entry, list) and index < len(entry) else None
    if not (isinstance(entry, tuple | list) and isinstance(entry[0], str | os.PathLike)):
        return None
    root = getattr(dataset, "root", None)
    return os.path.relpath(entry[0], root) if root else os.fspath(entry[0])


def class_folders(dataset: Any) -> list[str] | None:
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    is_theirs = isinstance(names, list) and getattr(dataset, "target_transform", None) is None
    return list(map(str, names or ())) if is_theirs else None
