"""Checks Captum's arguments and brings each to one form."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..engine.fills import REFERENCE_IMAGES
from ..engine.tensors import broadcastable, finite, has_spatial_axes, is_per_example, only, plain
from ..targets import Target
from ..targets.classes import Numbered

MOST_COLOURS = 4


def checked_inputs(inputs: Any) -> Tensor:
    images = only(inputs, "inputs")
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
    return finite(plain(images).detach(), "inputs", "Check the preprocessing, or use nan_to_num().")


def checked_segments(feature_mask: Any, images: Tensor) -> Tensor | None:
    """Segment ids of shape (1 or N, *spatial)."""
    segments = only(feature_mask, "feature_mask")
    if segments is None:
        return None
    if not isinstance(segments, Tensor):
        raise TypeError(
            f"feature_mask must be a tensor, not {type(segments).__name__}. Use torch.as_tensor."
        )
    segments = broadcastable(plain(segments).detach(), images, "feature_mask")
    if (segments != segments.long()).any() or (segments < 0).any():
        raise ValueError("feature_mask must hold integer ids from 0 up. Number each segment.")
    if (segments != segments[:, :1]).any():
        raise ValueError(
            "feature_mask differs between channels, but REX keeps or removes a pixel in all "
            "of them. Give it one channel."
        )
    return segments[:, 0].long().expand(-1, *images.shape[2:])


def checked_targets(target: Any, count: int) -> list[Target]:
    """One target for each image. The model's output decides later whether they are in range."""
    if target is None:
        return [Numbered(0, is_predicted=True)] * count
    values = target.tolist() if hasattr(target, "tolist") else target
    if isinstance(values, tuple) and all(isinstance(each, Target) for each in values):
        values = list(values)
    values = values if isinstance(values, list) else [values]
    targets: list[Target] = []
    for value in values:
        if isinstance(value, tuple) and len(value) == 1:  # Captum's index into one output row
            value = value[0]
        if isinstance(value, Tensor):
            value = value.tolist()
        if not isinstance(value, Integral | Target):
            raise ValueError(
                f"target must hold class indices, but has {value!r}. Pass an int, or a list or "
                "integer tensor with one class for each image, or objects of rex_captum.targets."
            )
        targets.append(value if isinstance(value, Target) else Numbered(int(value)))
    if len(kinds := sorted({each.kind for each in targets})) > 1:
        raise ValueError(f"target mixes the kinds {kinds}. Make one call for each kind.")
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
    return tuple(plain(extra) if is_per_example(extra) else extra for extra in extras)


def checked_ranking(ranking: Any, images: Tensor, channel_axis: int) -> Tensor:
    """A ready map as (N, *spatial) on the CPU, from 0 to 1."""
    maps = plain(torch.as_tensor(only(ranking, "ranking"))).detach().cpu().float()
    if maps.ndim == images.ndim - 1 and len(maps) == len(images):
        maps = maps[:, None]
    elif maps.ndim == images.ndim:
        maps = maps.movedim(channel_axis, 1)
    maps = finite(broadcastable(maps, images, "ranking"), "ranking", "Use nan_to_num().")
    maps = maps.mean(1).expand(len(images), *images.shape[2:]).flatten(1)
    # Negative values speak against the target, unless there are no others.
    lowest = torch.where(maps.amax(1, keepdim=True) > 0, 0, maps.amin(1, keepdim=True))
    maps = (maps - lowest).clamp(min=0)
    return (maps / maps.amax(1, keepdim=True)).nan_to_num().view(len(images), *images.shape[2:])


def checked_masks(masks: Any, images: Tensor) -> list[Tensor]:
    """For each image, bool masks of shape (count, *spatial)."""
    spatial = tuple(images.shape[2:])
    if len(masks) != len(images):
        raise ValueError(
            f"masks has {len(masks)} entries for {len(images)} images. Give one for each image: "
            f"its set, one mask of shape {spatial}, or a stack of them."
        )
    stacks = []
    for each in masks:
        stack = torch.stack(each) if isinstance(each, list) and each else torch.as_tensor(each)
        stack = stack[None] if stack.shape == spatial else stack
        if len(stack) and stack.shape[1:] != spatial:
            raise ValueError(
                f"masks holds shape {tuple(stack.shape)} for an image of size {spatial}. "
                "Give one mask of that size, or a stack of them."
            )
        if stack.dtype != torch.bool and ((stack != 0) & (stack != 1)).any():
            raise ValueError("masks must be True or 1 where a pixel is kept. Threshold them.")
        stacks.append(plain(stack).to("cpu", torch.bool))
    return stacks


def checked_earlier(earlier: Any, images: Tensor) -> list[Any]:
    earlier = [None] * len(images) if earlier is None else list(earlier)
    shapes = {getattr(x, "masks", torch.empty(0)).shape[1:] for x in earlier if x is not None}
    if len(earlier) != len(images) or shapes - {images.shape[2:]}:
        raise ValueError(
            f"earlier must hold a set or None for each of the {len(images)} images, with masks of "
            f"their size, {tuple(images.shape[2:])}."
        )
    return earlier


def reference_rows(count: int, seed: int) -> list[int]:
    """The rows that serve as the reference of so many images. Given alone, they serve alike."""
    drawn = _drawn_rows(count, seed)
    return drawn[_drawn_rows(len(drawn), seed).argsort()].tolist()


def _drawn_rows(count: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed % 2**64)
    return torch.randperm(count, generator=generator)[:REFERENCE_IMAGES]


def checked_reference(reference: Any, images: Tensor, channel_axis: int, seed: int) -> Tensor:
    """A few of the images, laid out like `images` and on their device."""
    wanted = tuple(images.movedim(1, channel_axis).shape[1:])
    if not isinstance(reference, Tensor) or reference.shape[1:] != wanted or not len(reference):
        raise ValueError(
            f"reference must be a tensor of at least one image of the inputs' shape, {wanted}, "
            f"not {tuple(getattr(reference, 'shape', ())) or type(reference).__name__}."
        )
    if not reference.is_floating_point():
        raise TypeError(f"reference is {reference.dtype}. Normalise it as you do the inputs.")
    rows = _drawn_rows(len(reference), seed).to(reference.device)
    some = plain(reference).detach()[rows].to(images)
    return finite(some.movedim(channel_axis, 1), "reference", "Leave those images out.")


def checked_channel_axis(axis: int | None, shape: tuple[int, ...]) -> int:
    if axis is None:
        if (other := _likelier_axis(shape)) is not None:
            where = "last" if other == len(shape) - 1 else f"on axis {other}"
            raise ValueError(
                f"inputs have shape {shape}, which may have the channels {where}. Say where they "
                f"are: REXConfig(channel_axis={other}) or REXConfig(channel_axis=1). If the model "
                f"wants them first, use images.movedim({other}, 1)."
            )
        return 1
    if not 0 < abs(axis) < len(shape):
        raise ValueError(
            f"channel_axis={axis} is not an axis of one image, in inputs of shape {shape}. "
            f"Use 1 to {len(shape) - 1}, or -1 for the last."
        )
    return axis % len(shape)


def channels_first(value: Any, inputs: Tensor, axis: int, name: str) -> Any:
    """A tensor that broadcasts to the inputs, with its channels moved. Other values stay."""
    value = only(value, name)
    if axis == 1 or not isinstance(value, Tensor):
        return value
    return broadcastable(value, inputs, name).movedim(axis, 1)


def _likelier_axis(shape: tuple[int, ...]) -> int | None:
    """An axis that looks more like channels than the first does."""
    first, *others = shape[1:]
    if len(others) == 3 and others[0] == 3 and first not in (1, 3):  # a clip, frames first
        return 2
    if first <= MOST_COLOURS:
        return None
    if min(others) < first and others.count(min(others)) == 1:
        return 2 + others.index(min(others))
    if len(others) > 1 and set(others[:-1]) == {first} != {others[-1]}:  # squares, with many bands
        return len(shape) - 1
    return None
