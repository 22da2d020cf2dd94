"""Lettering: a patch of thin, light strokes that never recurs exactly, such as a date stamp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from ..sample import Batch, Sample
from .cue import Corners, Words
from .traits import FEWEST_DONORS, Boundary, Donated, clear_of

SIDE = 128  # the longest, at which strokes are sought
LINE, AROUND = (8, 36), (14, 60)  # in those pixels: what is scored, and what is copied
LIGHT = 0.7
FULL_STROKE = 0.25  # by how much a pixel must rise above its surroundings to be copied whole
CLEAR_SHARE = 0.3  # of a class, whose lines must be far beyond other classes'
MOST_IMAGES = 48


@dataclass(frozen=True, eq=False)
class Lettering(Donated):
    """A donor or a control is an image's best line: its pixels, and last their opacity."""

    level: float
    kind = "patch"
    words = Words(
        "a line of lettering",
        "Written onto other classes",
        "A line of their own class's strokes",
        "Crop it out, paint it over, or drop those files.",
    )
    threshold = 0.15

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Lettering"]:
        if min(sample.shape[1:]) < SIDE / 2:  # no letter fits
            return
        own, others = sample.given(target)[:MOST_IMAGES], sample.others(target)[: 3 * MOST_IMAGES]
        scores = [sample.measured(keys, _scores) for keys in (own, others)]
        clear = clear_of(*scores) & (scores[0][:, 0] > scores[1].median())
        if clear.sum() >= max(CLEAR_SHARE * len(own), FEWEST_DONORS):
            chosen = [key for key, is_clear in zip(own, clear, strict=True) if is_clear]
            donors, controls = (sample.stack(x[:MOST_IMAGES], _cut_out) for x in (chosen, others))
            direction, level = Boundary.between(*scores)
            yield cls(level / float(direction)).of(donors, controls, sample, others[:MOST_IMAGES])

    def spot(self, images: Tensor) -> Sequence[Corners | None]:
        return [box if score > self.level else None for score, box in _best_lines(images)]

    def give(self, batch: Batch, lines: Tensor) -> Tensor:
        """Each at a place of its own, which is the same for the cue and for its control."""
        images, (height, width) = batch.images.clone(), batch.images.shape[2:]
        lines = interpolate(lines, (size := _line_size(height, width)))
        for image, line, draw in zip(images, lines, batch.draws, strict=True):
            top, left = 37 * draw % (height - size[0] + 1), 59 * draw % (width - size[1] + 1)
            image[:, top : top + size[0], left : left + size[1]].lerp_(line[:-1], line[-1:])
        return images

    def remove(self, batch: Batch) -> Tensor:
        images, opened = batch.images.clone(), _opened(batch.images)
        for row, (_, (left, top, right, bottom)) in enumerate(_best_lines(images)):
            images[row, :, top:bottom, left:right] = opened[row, :, top:bottom, left:right]
        return images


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


def _scores(images: Tensor) -> Tensor:
    return torch.tensor([[score] for score, _ in _best_lines(images)])


def _cut_out(batch: Batch) -> Tensor:
    opacity = (_strokes(batch.images) / FULL_STROKE).clamp(max=1)
    layers = zip(torch.cat([batch.images, opacity], 1), _best_lines(batch.images), strict=True)
    lines = [x[:, top:bottom, left:right] for x, (_, (left, top, right, bottom)) in layers]
    return torch.stack(lines)
