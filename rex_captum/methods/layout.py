"""Brings the channels to axis 1, where all of REX expects them."""

from typing import Any

from torch import Tensor

from ..engine.tensors import broadcastable, only

MOST_COLOURS = 4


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
