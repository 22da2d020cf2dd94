"""Checks and moves the tensors that users give."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate


class NotFinite(ValueError):
    """An image, or the model's answer for it, is NaN or infinite."""


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":  # from pageable memory, the copy would wait for the GPU
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_host(tensor: Tensor) -> Callable[[], np.ndarray]:
    """Starts a copy. The function that it returns waits for that, and not for any later work."""
    if not tensor.is_cuda:
        return tensor.cpu().numpy
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> np.ndarray:
        done.synchronize()
        return copy.numpy()

    return wait


def on_host(tensor: Tensor) -> Tensor:
    """In a precision that NumPy has."""
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32))


def take(images: Tensor, rows: Tensor) -> Tensor:
    """A copy of some rows, channels-last if the source is."""
    if not images.is_contiguous() and images.movedim(1, -1).is_contiguous():
        return images.movedim(1, -1).index_select(0, rows).movedim(-1, 1)
    return images.index_select(0, rows)


def resized(values: Tensor, size: Sequence[float]) -> Tensor:
    """Linearly along its last axes, one for each length."""
    lengths, rest = [max(round(each), 1) for each in size], values.shape[: -len(size)]
    if list(spatial := values.shape[len(rest) :]) == lengths:
        return values
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return interpolate(values.reshape(1, -1, *spatial), lengths, mode=mode).reshape(*rest, *lengths)


def plain(tensor: Tensor) -> Tensor:
    """Without its subclass. Some, such as MONAI's, keep notes on each row that indexing upsets."""
    return tensor if type(tensor) is Tensor else tensor.as_subclass(Tensor)


def has_spatial_axes(value: Any) -> bool:
    """Whether this is a batch of signals, images or volumes."""
    return isinstance(value, Tensor) and 3 <= value.ndim <= 5


def checked_baselines(baselines: Any, images: Tensor) -> Tensor:
    """A tensor like `images`, in which any dimension may be 1."""
    baselines = only(baselines, "baselines")
    if not (baselines is None or isinstance(baselines, Real | Tensor)):
        raise TypeError(
            f"baselines must be None, a number or a tensor, not {type(baselines).__name__}."
        )
    baselines = plain(baselines) if isinstance(baselines, Tensor) else baselines
    fill = torch.as_tensor(0 if baselines is None else baselines, dtype=images.dtype)
    fill = finite(fill.detach(), "baselines", "Use finite values, such as 0.")
    return broadcastable(fill.to(images.device), images, "baselines")


def is_per_example(extra: Any) -> bool:
    return isinstance(extra, Tensor) and extra.ndim > 0


def only(value: Any, name: str) -> Any:
    if not isinstance(value, tuple):
        return value
    if len(value) != 1:
        raise ValueError(
            f"{name} is a tuple of {len(value)}, but REX explains one image tensor. "
            "Pass the model's other inputs as additional_forward_args."
        )
    return value[0]


def broadcastable(tensor: Tensor, images: Tensor, name: str) -> Tensor:
    shape = (1,) * (images.ndim - tensor.ndim) + tuple(tensor.shape)
    if len(shape) > images.ndim or any(
        size not in (1, full) for size, full in zip(shape, images.shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, which does not broadcast to the inputs' "
            f"{tuple(images.shape)}. Each dimension must match or be 1."
        )
    return tensor.reshape(shape)


def finite(tensor: Tensor, name: str, fix: str) -> Tensor:
    # The extremes show any NaN or infinity, and need no copy of a large batch.
    if not torch.stack(tensor.aminmax()).isfinite().all():
        raise NotFinite(f"Found NaN or infinite values in {name}. {fix}")
    return tensor
