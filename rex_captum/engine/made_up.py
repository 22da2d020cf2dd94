"""Made-up content and flat greys, for inputs on any scale. None of it shows a real image."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

SHAPES = 14
GRAIN = 0.15
GREYS = (-1.0, 0.0, 1.0, -1.8, 2.0)
DISC_SHARES = (0.004, 0.25)


class Scale(NamedTuple):
    """Inputs lie within about two units of the centre."""

    centre: float
    unit: float

    @classmethod
    def of(cls, low: float, high: float) -> "Scale":
        """Coarse on purpose, so that the images of one dataset agree on it."""
        size = max(-low, high)
        if low >= 0 and high <= 1:
            return cls(0.5, 0.25)
        if low >= 0 and 12 < high <= 255:
            return cls(127.5, 63.75)
        return cls(0.0, 1.0 if 0.3 <= size <= 12 else 16.0 ** round(math.log(size / 2, 16)))


def greys(scale: Scale) -> list[float]:
    """The fills to try beside 0."""
    return [fill for each in GREYS if (fill := scale.centre + scale.unit * each)]


@lru_cache(maxsize=1)
def pictures(count: int, shape: tuple[int, ...], seed: int) -> Tensor:
    """Overlapping ellipses with some grain, which have edges as photos do: (count, *shape)."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*size: int) -> Tensor:
        return torch.randn(size, generator=generator, dtype=torch.float32)

    channels, *spatial = shape
    flat = (1,) * len(spatial)
    made = 0.8 * normal(count, 1, *flat).expand(count, *shape)
    colourful = torch.rand(count, 1, *flat, generator=generator, dtype=torch.float32) ** 2
    for _ in range(SHAPES):
        centres, radii = torch.rand(2, count, len(spatial), generator=generator).float()
        colour = normal(count, 1, *flat) + colourful * normal(count, channels, *flat)
        made = torch.where(_ellipses(centres, 0.04 + 0.35 * radii, spatial), colour, made)
    return (made + GRAIN * normal(count, 1, *spatial)).clamp(-2, 2)


def discs(count: int, spatial: tuple[int, ...], seed: int) -> Tensor:
    """From specks to a quarter of the image, large and small in turn: (count, 1, *spatial)."""
    generator, dimensions = torch.Generator().manual_seed(seed), len(spatial)
    steps = torch.arange(count, dtype=torch.float32) * 0.618 % 1
    shares = DISC_SHARES[0] * (DISC_SHARES[1] / DISC_SHARES[0]) ** steps
    radii = (shares / (2, math.pi, 4.19)[dimensions - 1]) ** (1 / dimensions)
    radii = radii[:, None].clamp(min=1 / torch.tensor(spatial, dtype=torch.float32))
    centres = 0.15 + 0.7 * torch.rand(count, dimensions, generator=generator, dtype=torch.float32)
    return _ellipses(centres, radii, spatial)


def _ellipses(centres: Tensor, radii: Tensor, spatial: Sequence[int]) -> Tensor:
    distance = torch.zeros(len(centres), 1, dtype=torch.float32)
    for axis, length in enumerate(spatial):
        along = ((torch.arange(length) + 0.5).float() / length - centres[:, axis, None]) / radii[
            :, axis, None
        ]
        distance = distance[..., None] + along.square().view(len(centres), *[1] * (axis + 1), -1)
    return distance < 1
