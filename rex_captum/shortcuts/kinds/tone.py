"""Tone: exposure and contrast, as when one class comes from another scanner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..sample import Batch
from .cue import Words
from .frame import frames_of
from .traits import Trait, within_range

QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tone(Trait):
    """The trait is an image's levels of brightness, from shadows to lights."""

    kind = "tone"
    threshold = 0.25

    @property
    def words(self) -> Words:
        own, others = (self.features(x).median(0).values for x in (self.donors, self.controls))
        brightness, contrast = (own - others)[-2:].tolist()
        noun = "brighter images" if brightness > 0 else "darker images"
        if abs(contrast) > 2 * abs(brightness):  # less light lowers the contrast too
            noun = "more contrast" if contrast > 0 else "less contrast"
        advice = "Bring all images to one exposure, or vary it at random in training."
        return Words(noun, "Given to other classes", "A tone of their own class", advice)

    @staticmethod
    def measure(images: Tensor) -> Tensor:
        return _brightness(images, frames_of(images))

    def features(self, traits: Tensor) -> Tensor:
        contrast = (traits.flip(1) - traits)[:, :2].mean(1)
        return torch.cat([traits, traits[:, 1:-1].mean(1, keepdim=True), contrast[:, None]], 1)

    def give(self, batch: Batch, traits: Tensor) -> Tensor:
        """One curve for all channels, through each pair of levels."""
        frames = frames_of(images := batch.images)
        own = _brightness(images, frames)
        slopes = (traits.diff() / own.diff().clamp(min=1e-3)).clamp(max=4)
        changed = images + (traits - own)[:, :1, None, None]
        for start, stop, slope in zip(own.T, own.T[1:], slopes.T, strict=False):
            start, stop, slope = (each.view(-1, 1, 1, 1) for each in (start, stop, slope))
            changed += (slope - 1) * (images.clamp(start, stop) - start)
        return images.where(frames, within_range(changed, images))


def _brightness(images: Tensor, frames: Tensor) -> Tensor:
    return tones(images.mean(1, keepdim=True), frames)[..., 0]


def tones(images: Tensor, frames: Tensor) -> Tensor:
    """Each channel's levels inside any frame, from shadows to lights: (N, quantiles, channels)."""
    step = max(min(images.shape[2:]) // 48, 1)
    inside = images.masked_fill(frames, torch.nan)[..., ::step, ::step].flatten(2)
    return inside.nanquantile(images.new_tensor(QUANTILES), 2).nan_to_num().movedim(0, 1)
