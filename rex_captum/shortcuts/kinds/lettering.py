"""Lettering: a patch of thin, light strokes that never recurs exactly, such as a date stamp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from ..sample import Batch, Sample
from .cue import Box, Cue, Words
from .traits import FEWEST_DONORS, Boundary, clear_of, controls_for, donors_for

SIDE = 128  # the longest, at which strokes are sought
LINE, AROUND = (8, 36), (14, 60)  # in those pixels: what is scored, and what is copied
LIGHT = 0.7
FULL_STROKE = 0.25  # by how much a pixel must rise above its surroundings to be copied whole
CLEAR_SHARE = 0.3  # of a class, whose lines must be far beyond other classes'
MOST_IMAGES = 48


@dataclass(frozen=True, eq=False)
class Lettering(Cue):
    """A donor or a control is an image's best line: its pixels, and last their opacity."""

    donors: Tensor
    controls: Tensor
    control_classes: Tensor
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
            classes = torch.tensor([sample.classes[key] for key in others[:MOST_IMAGES]])
            direction, level = Boundary.between(*scores)
            yield cls(donors, controls, classes, level / float(direction))

    def spot(self, images: Tensor) -> Sequence[Box | None]:
        return [box if score > self.level else None for score, box in _best_lines(images)]

    def add(self, batch: Batch) -> Tensor:
        return _written(batch, donors_for(batch, self.donors))

    def control(self, batch: Batch) -> Tensor:
        return _written(batch, controls_for(batch, self.controls, self.control_classes))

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


def _best_lines(images: Tensor) -> list[tuple[float, Box]]:
    """Where strokes are densest, beside the lines above and below. A texture has them there too."""
    (height, width), zoom = images.shape[2:], max(images.shape[2:]) / SIDE
    strokes = _strokes(interpolate(images, scale_factor=1 / zoom, mode="area"))[:, 0]
    down, across = min(LINE[0], strokes.shape[1]), min(LINE[1], strokes.shape[2])
    density = avg_pool2d(avg_pool2d(strokes, (down, 1), 1), (1, across), 1)
    padded = pad(density, [0, 0, down, down])
    scores, places = (
        (density - padded[:, : -2 * down].maximum(padded[:, 2 * down :])).flatten(1).max(1)
    )
    tall, wide = min(round(zoom * AROUND[0]), height), min(round(zoom * AROUND[1]), width)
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
    return torch.stack(
        [x[:, top:bottom, left:right] for x, (_, (left, top, right, bottom)) in layers]
    )


def _written(batch: Batch, lines: Tensor) -> Tensor:
    """Each at a place of its own, which is the same for the cue and for its control."""
    images, (_, (left, top, right, bottom)) = batch.images.clone(), _best_lines(batch.images[:1])[0]
    tall, wide = bottom - top, right - left
    for image, line, draw in zip(
        images, interpolate(lines, (tall, wide)), batch.draws, strict=True
    ):
        top, left = 37 * draw % (image.shape[1] - tall + 1), 59 * draw % (image.shape[2] - wide + 1)
        image[:, top : top + tall, left : left + wide].lerp_(line[:-1], line[-1:])
    return images
