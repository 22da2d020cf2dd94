"""Checks Captum's arguments and brings each to one form."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor


def checked_inputs(inputs: Any) -> Tensor:
    images = _only(inputs, "inputs")
    if not isinstance(images, Tensor):
        raise TypeError(
            f"inputs must be a tensor, not {type(images).__name__}. "
            "Stack the images into one float tensor of shape (N, C, H, W)."
        )
    shape = tuple(images.shape)
    if not images.is_floating_point():
        raise TypeError(
            f"inputs are {images.dtype}, not floating point. Convert and normalise them as the "
            "model expects, for example with images.float() / 255."
        )
    if not has_spatial_axes(images):
        raise ValueError(
            f"inputs have shape {shape}, but REX needs images (N, C, H, W), signals (N, C, L) or "
            "volumes (N, C, D, H, W). Add the batch and channel dimensions."
        )
    if images.numel() == 0:
        raise ValueError(f"inputs are empty, with shape {shape}. Pass at least one image.")
    if shape[-1] in (1, 3) and min(shape[1:-1]) > 4:
        raise ValueError(
            f"inputs have shape {shape}, which has the channels last, but REX needs "
            "(N, C, H, W). Use images.movedim(-1, 1)."
        )
    return _finite(images.detach(), "inputs", "Check the preprocessing, or use nan_to_num().")


def has_spatial_axes(value: Any) -> bool:
    """Whether this is a batch of signals, images or volumes."""
    return isinstance(value, Tensor) and 3 <= value.ndim <= 5


def checked_baselines(baselines: Any, images: Tensor) -> Tensor:
    """A tensor like `images`, in which any dimension may be 1."""
    baselines = _only(baselines, "baselines")
    if not (baselines is None or isinstance(baselines, Real | Tensor)):
        raise TypeError(
            f"baselines must be None, a number or a tensor, not {type(baselines).__name__}."
        )
    fill = torch.as_tensor(0 if baselines is None else baselines, dtype=images.dtype)
    fill = _broadcastable(fill.detach().to(images.device), images, "baselines")
    return _finite(fill, "baselines", "Use finite values, such as 0.")


def checked_segments(feature_mask: Any, images: Tensor) -> Tensor | None:
    """Segment ids of shape (1 or N, *spatial)."""
    segments = _only(feature_mask, "feature_mask")
    if segments is None:
        return None
    if not isinstance(segments, Tensor):
        raise TypeError(
            f"feature_mask must be a tensor, not {type(segments).__name__}. Use torch.as_tensor."
        )
    segments = _broadcastable(segments.detach(), images, "feature_mask")
    if (segments != segments.long()).any() or (segments < 0).any():
        raise ValueError("feature_mask must hold integer ids from 0 up. Number each segment.")
    if (segments != segments[:, :1]).any():
        raise ValueError(
            "feature_mask differs between channels, but REX keeps or removes a pixel in all "
            "of them. Give it one channel."
        )
    return segments[:, 0].long().expand(-1, *images.shape[2:])


def checked_targets(target: Any, count: int) -> list[int] | None:
    """One class for each image. The model's output decides later whether they are in range."""
    if target is None:
        return None
    values = target.tolist() if hasattr(target, "tolist") else target
    values = values if isinstance(values, list) else [values]
    targets = []
    for value in values:
        if isinstance(value, tuple) and len(value) == 1:  # Captum's index into one output row
            value = value[0]
        if isinstance(value, Tensor):
            value = value.tolist()
        if not isinstance(value, Integral):
            raise ValueError(
                f"target must hold class indices, but has {value!r}. Pass an int, or a list or "
                "integer tensor with one class for each image."
            )
        targets.append(int(value))
    if len(targets) not in (1, count):
        raise ValueError(
            f"target has {len(targets)} classes for {count} images. Give one, or one for each."
        )
    return targets * (count // len(targets))


def checked_extras(additional_forward_args: Any, count: int) -> tuple[Any, ...]:
    if additional_forward_args is None:
        return ()
    extras = additional_forward_args
    extras = extras if isinstance(extras, tuple) else (extras,)
    for extra in extras:
        if is_per_example(extra) and len(extra) != count:
            raise ValueError(
                f"A tensor in additional_forward_args has {len(extra)} rows for {count} images. "
                "Give one row for each image, or bind a shared tensor with functools.partial."
            )
    return extras


def is_per_example(extra: Any) -> bool:
    return isinstance(extra, Tensor) and extra.ndim > 0


def checked_ranking(ranking: Any, images: Tensor) -> Tensor:
    """A ready map as (N, *spatial) on the CPU, from 0 to 1."""
    maps = torch.as_tensor(_only(ranking, "ranking")).detach().cpu().float()
    if maps.ndim == images.ndim - 1 and len(maps) == len(images):
        maps = maps[:, None]
    maps = _finite(_broadcastable(maps, images, "ranking"), "ranking", "Use nan_to_num().")
    maps = maps.mean(1).expand(len(images), *images.shape[2:]).flatten(1)
    # Negative values speak against the target, unless there are no others.
    lowest = torch.where(maps.amax(1, keepdim=True) > 0, 0, maps.amin(1, keepdim=True))
    maps = (maps - lowest).clamp(min=0)
    return (maps / maps.amax(1, keepdim=True)).nan_to_num().view(len(images), *images.shape[2:])


def _only(value: Any, name: str) -> Any:
    if not isinstance(value, tuple):
        return value
    if len(value) != 1:
        raise ValueError(
            f"{name} is a tuple of {len(value)}, but REX explains one image tensor. "
            "Pass the model's other inputs as additional_forward_args."
        )
    return value[0]


def _broadcastable(tensor: Tensor, images: Tensor, name: str) -> Tensor:
    shape = (1,) * (images.ndim - tensor.ndim) + tuple(tensor.shape)
    if len(shape) > images.ndim or any(
        size not in (1, full) for size, full in zip(shape, images.shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, which does not broadcast to the inputs' "
            f"{tuple(images.shape)}. Each dimension must match or be 1."
        )
    return tensor.reshape(shape)


def _finite(tensor: Tensor, name: str, fix: str) -> Tensor:
    # The extremes show any NaN or infinity, and need no copy of a large batch.
    if not torch.stack(tensor.aminmax()).isfinite().all():
        raise ValueError(f"Found NaN or infinite values in {name}. {fix}")
    return tensor
