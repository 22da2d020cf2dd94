"""Between a model's inputs and pixels."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..drawing import Channels, checked_colours


class Normalisation(NamedTuple):
    """Cues are kept as pixels from 0 to 1, so that they can be shown to any model."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def given(cls, mean: Channels | None, std: Channels | None) -> "Normalisation | None":
        return None if mean is None and std is None else cls(*checked_colours(mean, std))

    @classmethod
    def guess(cls, low: Tensor, high: Tensor) -> "Normalisation":
        """From each channel's extremes: a usual one that they fit, or else a stretch."""
        imagenet = cls((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        usual = [cls((0.0,), (1.0,)), cls((0.5,), (0.5,)), cls((0.0,), (1 / 255,))]
        for each in usual + [imagenet] * (len(low) == 3):
            ends = each.to_pixels(torch.stack([low, high])[..., None, None])
            if ends.min() > -0.01 and 0.5 < ends.max() < 1.01 and ends.min() < 0.4:
                return each
        std = 1 / (high - low).where(high > low, 1)
        return cls(tuple((-low * std).tolist()), tuple(std.tolist()))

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


def in_eight_bits(pixels: Tensor) -> Tensor:
    return (255 * pixels.clamp(0, 1)).round().byte()
