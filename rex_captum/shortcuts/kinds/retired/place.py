"""A place: one spot in which a class's images have something, whatever it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...sample import Batch, Sample
from ..cue import Spot, Words
from ..traits import Trait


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
