"""Finds the images, labels and files in a batch."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from ..engine import has_spatial_axes, plain

IMAGE_KEYS = {"image", "images", "img", "input", "inputs", "pixel_values", "x"}
LABEL_KEYS = {"label", "labels", "target", "targets", "y"}
LEAST_SIDE = 5  # of an image in a list


class AmbiguousBatch(ValueError):
    pass


class ImageList:
    """Images that may differ in size. It tells of itself what a batch tensor would."""

    ndim = 4

    def __init__(self, images: Sequence[Tensor]) -> None:
        self._images = list(map(plain, images))
        self.shape = (len(images), *images[0].shape)
        self.dtype, self.device = images[0].dtype, images[0].device

    @classmethod
    def or_same(cls, value: Any) -> Any:
        is_list = type(value) in (list, tuple) and value and all(map(_is_image, value))
        return cls(value) if is_list else value

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._images)

    def __getitem__(self, row: int) -> Tensor:
        return self._images[row]

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point


Images: TypeAlias = Tensor | ImageList


def copy_of(images: Images) -> Images:
    if isinstance(images, ImageList):
        return ImageList([each.detach().clone() for each in images])
    return plain(images).detach().clone()


class BatchParts(NamedTuple):
    """`numbers` has, for each image, the whole numbers of which one may be its label."""

    images: Images
    numbers: list[list[int]]
    files: list[str] | None


class LabelColumn:
    """Tells which of a loader's numbers are its labels, and not ids, by all batches so far."""

    def __init__(self) -> None:
        self._right: Counter[int] = Counter()
        self._too_large: set[int] = set()

    def labels(
        self, numbers: Sequence[Sequence[int]], predictions: Sequence[int | None], classes: int
    ) -> list[int | None]:
        """For each image's `numbers`. A negative one marks an image that has no label."""
        columns, best = list(zip(*numbers, strict=False)), None
        for at, column in enumerate(columns):
            self._right[at] += sum(x == y for x, y in zip(column, predictions, strict=True))
            self._too_large |= {at} if max(column) >= classes else set()
            # Only by far, since a model may follow a batch's groups better than its labels.
            is_better = best is None or self._right[at] > 2 * self._right[best] + 3
            best = at if is_better and at not in self._too_large else best
        return [None if best is None or row[best] < 0 else row[best] for row in numbers]


def split_batch(batch: Any, batch_fn: Callable[[Any], Any] | None = None) -> BatchParts:
    chosen = batch if batch_fn is None else ImageList.or_same(batch_fn(batch))
    leaves = list(_leaves(chosen))
    tensors = [(key, plain(leaf)) for key, leaf in leaves if isinstance(leaf, Tensor)]
    candidates: list[tuple[Any, Any]] = [each for each in tensors if has_spatial_axes(each[1])]
    if all(tensor.ndim < 4 for _, tensor in candidates):  # beside one, a list holds masks
        candidates += [each for each in leaves if isinstance(each[1], ImageList)]
    candidates = [each for each in candidates if each[0] in IMAGE_KEYS] or candidates
    most_axes = max((tensor.ndim for _, tensor in candidates), default=0)
    candidates = [each for each in candidates if each[1].ndim == most_axes]
    candidates = [each for each in candidates if each[1].is_floating_point()] or candidates
    if len(candidates) != 1:
        raise AmbiguousBatch(
            f"REX cannot tell which tensor holds the images: "
            f"{'the batch' if batch_fn is None else 'the result of batch_fn'} has shapes "
            f"{[tuple(tensor.shape) for _, tensor in tensors]}. Pass a batch_fn that takes a "
            "batch and returns images of shape (N, C, H, W), or (images, labels)."
        )
    images = candidates[0][1]
    files = [
        list(map(os.fspath, leaf))
        for key, leaf in _leaves(batch)
        if isinstance(leaf, list | tuple) and len(leaf) == len(images) and _names_files(key, leaf)
    ]
    # What goes with a list of images is a list too, so any tensor belongs to one image.
    columns = _columns([] if isinstance(images, ImageList) else tensors, len(images))
    numbers = [[each[row] for each in columns] for row in range(len(images))]
    return BatchParts(images, numbers, next(iter(files), None))


def _columns(tensors: list[tuple[Any, Tensor]], count: int) -> list[list[int]]:
    """Of whole numbers or one-hot rows, under a label's name or under none."""
    columns = []
    for key, tensor in tensors:
        is_label = key is None or key in LABEL_KEYS or "class" in str(key)
        if is_label and tensor.ndim in (1, 2) and len(tensor) == count and tensor.numel():
            rows = tensor.reshape(count, -1).float()
            if (rows == rows.round()).all():
                column = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(1)
                columns.append(column.int().tolist())
    return columns


def _names_files(key: Any, names: Any) -> bool:
    is_named = any(word in str(key).lower() for word in ("file", "path"))
    return all(is_named or re.search(r"\.\w{2,5}$", os.fspath(each)) for each in names)


def _leaves(value: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each tensor, and each list of images or of strings."""
    if isinstance(value, Mapping) or is_dataclass(value):
        for name, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from _leaves(ImageList.or_same(inner), name)
    elif isinstance(value, tuple | list):
        if all(isinstance(each, str | os.PathLike) for each in value):
            yield key, value
        else:
            for inner in value:
                yield from _leaves(ImageList.or_same(inner))
    elif isinstance(value, Tensor | ImageList):
        yield key, value


def _is_image(value: Any) -> bool:
    is_cube = isinstance(value, Tensor) and value.ndim == 3
    return is_cube and len(value) in (1, 3) and min(value.shape[1:]) >= LEAST_SIDE
