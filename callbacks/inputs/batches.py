"""Finds the images and labels in a batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from rex_captum.engine import has_spatial_axes, plain

from .errors import SetupError

IMAGE_KEYS = {"image", "images", "img", "input", "inputs", "pixel_values", "x"}
LABEL_KEYS = {"label", "labels", "target", "targets", "y"}


def split_batch(
    batch: Any, batch_fn: Callable[[Any], Any] | None = None
) -> tuple[Tensor, list[int] | None]:
    """The images, and their labels if there are any. Labels only help to spread the sample."""
    tensors = list(_tensors(batch if batch_fn is None else batch_fn(batch)))
    candidates = [(key, tensor) for key, tensor in tensors if has_spatial_axes(tensor)]
    candidates = [each for each in candidates if each[0] in IMAGE_KEYS] or candidates
    most_axes = max((tensor.ndim for _, tensor in candidates), default=0)
    candidates = [each for each in candidates if each[1].ndim == most_axes]
    candidates = [each for each in candidates if each[1].is_floating_point()] or candidates
    if len(candidates) != 1:
        raise SetupError(
            f"REXCallback cannot tell which tensor holds the images: "
            f"{'the batch' if batch_fn is None else 'the result of batch_fn'} has shapes "
            f"{[tuple(tensor.shape) for _, tensor in tensors]}. Pass a batch_fn that takes a "
            "batch and returns images of shape (N, C, H, W), or (images, labels)."
        )
    images = candidates[0][1]
    rows = [(k, t) for k, t in tensors if t.ndim in (1, 2) and len(t) == len(images) and t.numel()]
    for _, tensor in sorted(rows, key=lambda row: row[0] not in LABEL_KEYS):
        labels = tensor.reshape(len(images), -1).float()
        if (labels == labels.round()).all():
            classes = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(1)
            return images, classes.int().tolist()
    return images, None


def _tensors(value: Any, key: Any = None) -> Iterator[tuple[Any, Tensor]]:
    if isinstance(value, Tensor):
        yield key, plain(value)
    elif isinstance(value, Mapping) or is_dataclass(value):
        for name, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from _tensors(inner, name)
    elif isinstance(value, tuple | list):
        for inner in value:
            yield from _tensors(inner)
