"""Finds the image and the label in a dataset's item, whatever its form."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...loading.batches import IMAGE_KEYS, LABEL_KEYS

Path: TypeAlias = tuple[Any, ...]  # the keys and places that lead to a part


def parts_of(item: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(item, Mapping | tuple | list):
        for key in item if isinstance(item, Mapping) else range(len(item)):
            yield from parts_of(item[key], (*path, key))
    else:
        yield path, item


def part_at(item: Any, path: Path) -> Any:
    return part_at(item[path[0]], path[1:]) if path else item


def with_part(item: Any, path: Path, part: Any) -> Any:
    """A copy in the same form."""
    if not path:
        return part
    changed = copy(item) if isinstance(item, Mapping) else list(item)
    changed[path[0]] = with_part(item[path[0]], path[1:], part)  # type: ignore[index]
    return changed if isinstance(item, Mapping) else getattr(item, "_make", type(item))(changed)


def image_path(item: Any, given: str | int | None) -> Path:
    """Its only picture, or the one under a usual name, or else its first."""
    pictures = [path for path, part in parts_of(item) if _is_picture(part)]
    if given is not None:
        pictures = [path for path in pictures if path == _path_to(item, given, "image")]
    if not pictures:
        raise TypeError(
            "The remedy needs each image as a float tensor or array of three axes, prepared as "
            f"the model takes it, and finds none in {item!r:.80}. Put ToTensor in the dataset's "
            "transform."
        )
    return next((path for path in pictures if path and path[-1] in IMAGE_KEYS), pictures[0])


def label_path(
    items: Sequence[Any], given: str | int | None, targets: Sequence[int]
) -> Path | None:
    """The whole number under a usual name, or else the first that can be a class, if any can."""
    if given is not None:
        if as_label(part_at(items[0], path := _path_to(items[0], given, "label"))) is None:
            raise ValueError(
                f"label={given!r} names no whole number. Give the class's key or place."
            )
        return path
    paths = [path for path, part in parts_of(items[0]) if path and as_label(part) is not None]
    if named := next((path for path in paths if path[-1] in LABEL_KEYS), None):
        return named
    for path in sorted(paths, key=lambda path: "label" not in str(path[-1])):
        values = {as_label(part_at(item, path)) for item in items}
        # An id is seldom repeated, and need not start from 0.
        if 2 * len(values) <= len(items) and values & {0, *targets}:
            return path
    return None


def as_label(part: Any) -> int | None:
    if isinstance(part, Tensor | np.ndarray | np.generic) and np.prod(part.shape) == 1:
        part = part.item()
    is_whole = isinstance(part, Integral) or (isinstance(part, float) and part.is_integer())
    return int(part) if is_whole else None


def _is_picture(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.ndim == 3 and part.dtype.kind == "f"
    return torch.is_tensor(part) and part.ndim == 3 and part.is_floating_point()


def _path_to(item: Any, given: Any, what: str) -> Path:
    known = item if isinstance(item, Mapping) else range(-len(item), len(item))
    if given not in known:
        raise ValueError(f"{what}={given!r} is no key or place of an item such as {item!r:.80}.")
    return (given if isinstance(item, Mapping) else given % len(item),)
