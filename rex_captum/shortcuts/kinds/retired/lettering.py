"""Lettering: a patch of thin strokes that never recurs exactly, such as a date stamp."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from ...sample import Batch
from ..cue import Corners
from ..patch import Patch
from ..traits import Donated

SIDE = 128  # the longest, at which strokes are sought
LINE, AROUND = (8, 36), (14, 60)  # in those pixels: what is scored, and what is copied
LIGHT = 0.7


@dataclass(frozen=True, eq=False)
class Lettering(Donated):
    """A donor or a control is an image's best line: its pixels, and last their opacity."""

    level: float
    is_dark: bool = False
    kind = "patch"
    words = Patch.words._replace(
        noun="a line of lettering",
        added="Written onto other classes",
        control="A line of their own class's strokes",
    )
    threshold = 0.15

    def spot(self, images: Tensor) -> Sequence[Corners | None]:
        lines = _best_lines(self._light(images))
        return [box if score > self.level else None for score, box in lines]

    def give(self, batch: Batch, lines: Tensor) -> Tensor:
        """Each at a place of its own, which is the same for the cue and for its control."""
        images, (height, width) = batch.images.clone(), batch.images.shape[2:]
        lines = interpolate(lines, (size := _line_size(height, width)))
        for image, line, draw in zip(images, lines, batch.draws, strict=True):
            top, left = 37 * draw % (height - size[0] + 1), 59 * draw % (width - size[1] + 1)
            image[:, top : top + size[0], left : left + size[1]].lerp_(line[:-1], line[-1:])
        return images

    def remove(self, batch: Batch) -> Tensor:
        images, light = batch.images.clone(), self._light(batch.images)
        opened = self._light(_opened(light))
        for row, (_, (left, top, right, bottom)) in enumerate(_best_lines(light)):
            images[row, :, top:bottom, left:right] = opened[row, :, top:bottom, left:right]
        return images

    def _light(self, images: Tensor) -> Tensor:
        """Dark lettering is light in the negative, and the other way round."""
        return 1 - images if self.is_dark else images


def _opened(images: Tensor) -> Tensor:
    """Without what is light and thin."""
    reach = max(round(max(images.shape[2:]) / SIDE), 1)
    return max_pool2d(-max_pool2d(-images, 2 * reach + 1, 1, reach), 2 * reach + 1, 1, reach)


def _strokes(images: Tensor) -> Tensor:
    grey = images.mean(1, keepdim=True).nan_to_num()
    return (grey - _opened(grey)) * (grey > LIGHT)


def _line_size(height: int, width: int) -> tuple[int, int]:
    zoom = max(height, width) / SIDE
    return min(round(zoom * AROUND[0]), height), min(round(zoom * AROUND[1]), width)


def _best_lines(images: Tensor) -> list[tuple[float, Corners]]:
    """Where strokes are densest, beside the lines above and below. A texture has them there too."""
    (height, width), zoom = images.shape[2:], max(images.shape[2:]) / SIDE
    strokes = _strokes(interpolate(images, scale_factor=1 / zoom, mode="area"))[:, 0]
    down, across = min(LINE[0], strokes.shape[1]), min(LINE[1], strokes.shape[2])
    density = avg_pool2d(avg_pool2d(strokes, (down, 1), 1), (1, across), 1)
    padded = pad(density, [0, 0, down, down])
    beside = padded[:, : -2 * down].maximum(padded[:, 2 * down :])
    (scores, places), (tall, wide) = (density - beside).flatten(1).max(1), _line_size(height, width)
    lines = []
    for score, place in zip(scores.tolist(), places.tolist(), strict=True):
        row, column = divmod(place, density.shape[2])
        top = min(max(round(zoom * (row + down / 2) - tall / 2), 0), height - tall)
        left = min(max(round(zoom * (column + across / 2) - wide / 2), 0), width - wide)
        lines.append((score, (left, top, left + wide, top + tall)))
    return lines
