"""Between a model's inputs and pixels."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

Channels: TypeAlias = float | Sequence[float]


class Normalisation(NamedTuple):
    """Pictures and cues are pixels from 0 to 1, so that they serve any model."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def given(cls, mean: Channels | None, std: Channels | None) -> "Normalisation | None":
        if mean is None and std is None:
            return None
        if mean is None or std is None:
            raise ValueError("Give both mean and std, or neither.")
        return cls(*(tuple(np.asarray(each, float).ravel().tolist()) for each in (mean, std)))

    @classmethod
    def guess(cls, low: Tensor, high: Tensor) -> "Normalisation":
        """From each channel's extremes: a usual one that they fit, or else a stretch."""
        imagenet = cls((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        usual = [AS_PIXELS, cls((0.5,), (0.5,)), cls((0.0,), (1 / 255,))]
        for each in usual + [imagenet] * (len(low) == 3):
            ends = each.to_pixels(torch.stack([low, high])[..., None, None])
            if ends.min() > -0.01 and 0.5 < ends.max() < 1.01 and ends.min() < 0.4:
                return each
        std = 1 / (high - low).where(high > low, 1)
        return cls(tuple((-low * std).tolist()), tuple(std.tolist()))

    @classmethod
    def stretched(cls, shown: Sequence[Tensor]) -> "Normalisation":
        """For a few images, whose channels need not each reach black and white."""
        low = min(float(values.min()) for values in shown if len(values))
        high = max(float(values.max()) for values in shown if len(values))
        if 0 <= low < high <= 1 and high > 0.5:  # already in the usual range
            low, high = 0, 1
        return cls((-low / (high - low or 1),), (1 / (high - low or 1),))

    def fitting(self, channels: int) -> "Normalisation":
        if not set(map(len, self)) <= {1, channels}:
            raise ValueError(
                f"mean has {len(self.mean)} values and std {len(self.std)}, but the images have "
                f"{channels} channels. Give one value, or one for each channel."
            )
        return self

    def picture(self, image: np.ndarray) -> np.ndarray:
        """(channels, *spatial) to (*spatial, 3) bytes."""
        pixels = np.moveaxis(image, 0, -1) * np.array(self.std, "f4") + np.array(self.mean, "f4")
        if pixels.shape[-1] != 3:
            pixels = pixels.mean(-1, keepdims=True).repeat(3, -1)
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8)

    def to_pixels(self, inputs: Tensor) -> Tensor:
        mean, std = (torch.tensor(each, device=inputs.device).view(-1, 1, 1) for each in self)
        return inputs.float() * std + mean

    def to_inputs(self, pixels: Tensor) -> Tensor:
        mean, std = (pixels.new_tensor(each).view(-1, 1, 1) for each in self)
        return (pixels - mean) / std

    def changed(self, inputs: Tensor, pixels: Tensor) -> Tensor:
        """The inputs that show these pixels. What has not changed stays exact."""
        std = pixels.new_tensor(self.std).view(-1, 1, 1)
        return (inputs + (pixels - self.to_pixels(inputs)) / std).to(inputs.dtype)


AS_PIXELS = Normalisation((0.0,), (1.0,))


def in_eight_bits(pixels: Tensor) -> Tensor:
    return (255 * pixels.clamp(0, 1)).round().byte()
