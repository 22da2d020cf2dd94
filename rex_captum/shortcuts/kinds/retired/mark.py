"""A mark: a patch of any shape in a plain colour that other classes lack, such as a sticker."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ....removal import Inpaint
from ...matching import blurred, box_of
from ...sample import Batch
from ..cue import Corners, Cue
from ..patch import Patch

LEVELS = 16  # of a channel
# An object's colour comes in many shades. Of the pixels within the wider reach of a mark's, in
# levels, most are within the narrower.
NARROW, WIDE, PURITY = 1, 3, 0.6
LEAST_AREA, MOST_AREA = 0.003, 0.15


@dataclass(frozen=True, eq=False)
class Mark(Cue):
    """It is pasted as it lay in one of its carriers.

    Attributes:
        colours: Which of the colour cube's cells are the mark's.
        layers: Each donor's mark alone, in 8 bits: its pixels, and last where it is.
    """

    colours: Tensor
    layers: Tensor

    kind = "patch"
    words = Patch.words._replace(
        noun="a mark in a plain colour", control="Another piece of that shape"
    )
    threshold = 0.35  # as for any patch that recurs only roughly

    def spot(self, images: Tensor) -> Sequence[Corners | None]:
        masks = _mask(images, self.colours)[:, 0].cpu()
        return [box_of(each) if each.any() else None for each in masks]

    def add(self, batch: Batch) -> Tensor:
        layers = self._drawn(batch)
        return batch.images.lerp(layers[:, :3], layers[:, 3:])

    def control(self, batch: Batch) -> Tensor:
        halves = [length // 2 for length in batch.images.shape[2:]]
        return batch.images.lerp(batch.images.roll(halves, (2, 3)), self._drawn(batch)[:, 3:])

    def remove(self, batch: Batch) -> Tensor:
        return Inpaint()(batch.images, blurred(_mask(batch.images, self.colours), 5) == 0)

    def _drawn(self, batch: Batch) -> Tensor:
        layers = self.layers[[draw % len(self.layers) for draw in batch.draws]]
        return interpolate(layers.to(batch.images) / 255, batch.images.shape[2:])


def _cells(images: Tensor) -> Tensor:
    """Each pixel's cell in the colour cube: (N, pixels)."""
    red, green, blue = (LEVELS * images.nan_to_num()).clamp(0, LEVELS - 1).long().unbind(1)
    return ((red * LEVELS + green) * LEVELS + blue).flatten(1)


def _around(cubes: Tensor, reach: int) -> Tensor:
    """The sum over the cells within reach of each."""
    levels = torch.arange(LEVELS, device=cubes.device)
    near, cubes = ((levels - levels[:, None]).abs() <= reach).float(), cubes.float()
    for _ in range(3):
        cubes = (cubes.reshape(len(cubes), LEVELS, -1).mT @ near).flatten(1)
    return cubes


def _plain_colours(images: Tensor) -> Tensor:
    """For each cell, whether a small part of the image has that colour and few of its shades."""
    cells = _cells(images)
    counts = cells.new_zeros(len(cells), LEVELS**3).scatter_add_(1, cells, torch.ones_like(cells))
    narrow, wide = (_around(counts / cells.shape[1], reach) for reach in (NARROW, WIDE))
    return (narrow > (PURITY * wide).clamp(min=LEAST_AREA)) & (narrow < MOST_AREA)


def _mask(images: Tensor, colours: Tensor) -> Tensor:
    """1 where an image has such a colour plainly, without stray pixels: (N, 1, H, W)."""
    shades = _around(_plain_colours(images) & colours.to(images.device), NARROW) > 0
    mask = shades.gather(1, _cells(images)).view(len(images), 1, *images.shape[2:])
    return (blurred(mask.float(), 3) > 0.4).float()
