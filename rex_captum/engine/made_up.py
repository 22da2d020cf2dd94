"""Made-up content and flat greys, for inputs on any scale. None of it shows a real image."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

SHAPES = 14
GRAIN = 0.15
GREYS = (-1.0, 0.0, 1.0, -1.8, 2.0)
DISC_SHARES = (0.004, 0.25)
MIDDLE_RADIUS = 0.38  # of a side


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


class Pattern(NamedTuple):
    """Overlapping ellipses with some grain, which have edges as photos do."""

    seed: int
    centre: float
    unit: float

    def pixels(self, shape: Sequence[int]) -> Tensor:
        rng, (channels, *spatial) = np.random.default_rng(self.seed), shape
        centres, radii = torch.from_numpy(rng.random((2, SHAPES, len(spatial)), "f4"))
        layers = _ellipses(centres, 0.04 + 0.35 * radii, spatial)[:, 0]
        top = (layers * torch.arange(1, SHAPES + 1).byte().view(-1, *[1] * len(spatial))).amax(0)
        greys, vividness = rng.normal(size=SHAPES + 1), rng.random() ** 2
        colours = greys + vividness * rng.normal(size=(channels, SHAPES + 1))
        made = colours.astype("f4")[:, top.numpy()] + GRAIN * rng.standard_normal(spatial, "f4")
        return self.centre + self.unit * torch.from_numpy(made).clamp(-2, 2).contiguous()


Filling: TypeAlias = float | Pattern  # a measured fill


def middle_disc(spatial: tuple[int, ...]) -> Tensor:
    """In an image, it covers a little under half: (1, *spatial)."""
    centre = torch.full((1, len(spatial)), 0.5, dtype=torch.float32)
    return _ellipses(centre, torch.full_like(centre, MIDDLE_RADIUS), spatial)[0]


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
        places = (torch.arange(length) + 0.5).float() / length
        along = (places - centres[:, axis, None]) / radii[:, axis, None]
        distance = distance[..., None] + along.square().view(len(centres), *[1] * (axis + 1), -1)
    return distance < 1


def pixels_of(fill: Filling, shape: Sequence[int]) -> Tensor:
    """On the host. They broadcast to one image of this shape."""
    if isinstance(fill, Pattern):
        return fill.pixels(shape).double()
    return torch.full([1] * len(shape), fill, dtype=torch.double)
