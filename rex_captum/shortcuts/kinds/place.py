"""A place: one spot in which a class's images have something, whatever it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ..sample import Batch, Sample
from .cue import Spot, Words
from .matching import connected, detail
from .traits import LEAST_AUC, Trait, separation

CELLS = 20  # along a side
PLACES_TRIED = 2
NEARLY_AS_TELLING = 0.7  # as the best cell, for a neighbour to belong to the place
LARGEST_SHARE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Place(Trait):
    """The trait is what an image has in `box`."""

    box: Tensor
    kind = "place"
    words = Words(
        "one place",
        "Copied onto other classes",
        "That place of their own class",
        "Crop or mask that place in all images.",
    )
    threshold = 0.5  # a class's own object is often in one place too
    margin_without_labels = 0.0
    most_images = 32

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator[Trait]:
        own, others = sample.given(target), sample.others(target)
        cells = [sample.measured(x[: 3 * cls.most_images], _by_cell) for x in (own, others)]
        telling = separation(*cells).amax(0) - 0.5
        for _ in range(PLACES_TRIED):
            if telling.max() < LEAST_AUC - 0.5:
                return
            peak = torch.zeros_like(telling, dtype=torch.bool)
            peak.view(-1)[telling.argmax()] = True
            rows, columns = connected(peak, telling >= NEARLY_AS_TELLING * telling.max(), 1)
            telling[rows, columns] = 0
            if telling[rows, columns].numel() <= LARGEST_SHARE * telling.numel():
                box = torch.tensor([columns.start, rows.start, columns.stop, rows.stop])
                box = (box * _cell(sample.shape)).minimum(torch.tensor(sample.shape[:0:-1] * 2))
                yield from cls(box=box).of_class(sample, own, others)

    def measure(self, images: Tensor) -> Tensor:
        left, top, right, bottom = self.box.tolist()
        return images[..., top:bottom, left:right]

    def features(self, traits: Tensor) -> Tensor:
        return torch.cat([traits.mean((2, 3)), traits.flatten(1).std(1, keepdim=True)], 1)

    def give(self, batch: Batch, traits: Tensor) -> Tensor:
        self.measure(changed := batch.images.clone())[:] = traits
        return changed

    def spot(self, images: Tensor) -> Sequence[Spot]:
        left, top, right, bottom = self.box.tolist()
        return [(left, top, right, bottom) if each else None for each in super().spot(images)]

    def moved_to(self, sample: Sample, size: Sequence[int]) -> "Place":
        zoom = torch.tensor([sample.shape[2] / size[1], sample.shape[1] / size[0]])
        start, stop = (self.box[:2] * zoom).floor(), (self.box[2:] * zoom - 1e-3).ceil()
        size = (stop - start).int().tolist()[::-1]
        resized = partial(interpolate, size=size, mode="nearest-exact")
        donors, controls = map(resized, (self.donors, self.controls))
        return replace(self, box=torch.cat([start, stop]).long(), donors=donors, controls=controls)


def _cell(shape: Sequence[int]) -> int:
    return max(max(shape[-2:]) // CELLS, 2)


def _by_cell(images: Tensor) -> Tensor:
    """Colour and the amount of detail, beside those of the whole image."""
    fine = interpolate(detail(images).square().mean(1, keepdim=True), images.shape[2:])
    colour, energy = (avg_pool2d(x, _cell(images.shape), ceil_mode=True) for x in (images, fine))
    cells = torch.cat([colour, (energy + 1e-6).log()], 1)
    return cells - cells.flatten(2).median(2).values[..., None, None]
