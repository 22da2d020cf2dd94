"""Colour: a cast, or more or less saturation, over the whole image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..sample import Batch, Sample
from .cue import Cue, Spot, Words
from .frame import frames_of
from .tone import tones
from .traits import LEAST_CLEAR_SHARE, Boundary, clear_of, goes_with, within_range

LEAST_HUE = 0.25  # the share of a shift that must be more than brightness, which is a tone
DARK = 0.02  # keeps the ratio of two dark tones in bounds
LEAST_LEFT = 0.4  # of any colour by a mix, for its opposite to restore that
LEAST_SATURATION = 1.6  # as a factor, either way


@dataclass(frozen=True, eq=False)
class Colour(Cue):
    """A mixing of the channels.

    Attributes:
        mix: A row for each channel: what it takes of each, and last what is added to that.
        opposite: The same the other way, which is the control.
        direction: With `level`, tells a carrier by its `_features`.
    """

    noun: str
    mix: Tensor
    opposite: Tensor
    direction: Tensor
    level: float
    kind = "colour"
    threshold = 0.35  # colour is often part of what a class really is

    @property
    def words(self) -> Words:
        advice = "Correct the colour of those files, or vary it at random in training."
        return Words(self.noun, "Added to other classes", "The opposite change", advice)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Colour"]:
        if (channels := sample.shape[0]) == 1:
            return
        keys = sample.given(target), sample.others(target)
        own, others = (sample.measured(each, _features) for each in keys)
        same = torch.eye(channels)

        def tones_of(features: Tensor) -> Tensor:
            return features[:, :-1].unflatten(1, (-1, channels))

        def hues(features: Tensor) -> Tensor:
            # The extremes tell carriers apart best. A patch moves them too, so they make no cast.
            bulk = tones_of(features)[:, 1:-1].mean(1)
            return bulk - bulk.mean(1, keepdim=True)

        if carriers := _carriers(hues(own), hues(others)):
            usual, theirs = (tones_of(x).median(0).values for x in (others, own[carriers]))
            # A cast is added, or as with a wrong white balance it is multiplied.
            shift = _cast(theirs - usual)
            gain = _common(((theirs + DARK) / (usual + DARK)).log()[2:])
            misses = [(theirs - each).abs().sum() for each in (usual + shift, usual * gain.exp())]
            shift, gain = (shift, 0 * gain) if misses[0] <= misses[1] else (0 * shift, gain)
            if (both := shift + gain).std() * (channels - 1) ** 0.5 > LEAST_HUE * both.norm():
                mix = torch.cat([gain.exp().diag(), shift[:, None]], 1)
                opposite = torch.cat([(-gain).exp().diag(), -shift[:, None]], 1)
                yield cls("a colour cast", mix, opposite, *Boundary.between(own[carriers], others))
        if carriers := _carriers(own[:, -1:], others[:, -1:]):
            factor = float((own[carriers, -1].median() - others[:, -1].median()).exp())
            if not 1 / LEAST_SATURATION < factor < LEAST_SATURATION:
                # Sepia is grey with a cast.
                cast = hues(own[carriers]).median(0).values - factor * hues(others).median(0).values
                grey, inverse = torch.full_like(same, 1 / channels), min(1 / factor, 2)
                mix = torch.cat([grey.lerp(same, factor), cast[:, None] * (factor < 1)], 1)
                opposite = torch.cat([grey.lerp(same, inverse), -inverse * mix[:, -1:]], 1)
                direction, level = Boundary.between(own[carriers, -1:], others[:, -1:])
                if sum(Boundary(direction, level).beyond(own[:, -1:])) < LEAST_CLEAR_SHARE * len(
                    own
                ):
                    return  # it differs only from some of the other classes, which have the cue
                direction = torch.cat([torch.zeros(own.shape[1] - 1), direction])
                noun = "little colour" if factor < 1 else "vivid colour"
                yield cls(noun, mix, opposite, direction, level)

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return Boundary(self.direction, self.level).beyond(_features(images))

    def add(self, batch: Batch) -> Tensor:
        return _mixed(batch.images, self.mix.to(batch.images))

    def control(self, batch: Batch) -> Tensor:
        return _mixed(batch.images, self.opposite.to(batch.images))

    def for_training(self, sample: Sample) -> "Colour":
        can_be_undone = torch.linalg.svdvals(self.mix[:, :-1]).min() > LEAST_LEFT
        return _Recolouring(**vars(self)) if can_be_undone else self


class _Recolouring(Colour):
    """It changes only the images that need it, so that none gets the cue twice."""

    overwrites = True

    def add(self, batch: Batch) -> Tensor:
        return batch.images.where(self._has_it(batch), super().add(batch))

    def remove(self, batch: Batch) -> Tensor:
        return self.control(batch).where(self._has_it(batch), batch.images)

    def _has_it(self, batch: Batch) -> Tensor:
        return batch.images.new_tensor(self.spot(batch.images)).bool().view(-1, 1, 1, 1)


def _mixed(images: Tensor, mix: Tensor) -> Tensor:
    mixed = torch.einsum("oc,nchw->nohw", mix[:, :-1], images) + mix[:, -1, None, None]
    return images.where(frames_of(images), within_range(mixed, images))


def _features(images: Tensor) -> Tensor:
    """The `tones`, and last the log of the saturation: how much hue varies, beside brightness."""
    grey = images.mean(1, keepdim=True)
    hue, brightness = ((images - grey).std((2, 3)).mean(1), grey.std((1, 2, 3)))
    saturation = (hue / (brightness + 1e-6) + 0.01).log()
    return torch.cat([tones(images, frames_of(images)).flatten(1), saturation[:, None]], 1)


def _carriers(own: Tensor, others: Tensor) -> list[int]:
    """The rows that stand clear, or else all of them if the features go with the class at all."""
    clear = clear_of(own, others)
    if clear.float().mean() >= LEAST_CLEAR_SHARE:
        return clear.nonzero()[:, 0].tolist()
    return list(range(len(own))) * goes_with(own, others)


def _cast(shifts: Tensor) -> Tensor:
    """Of the shifts of each tone, from shadows to lights, the part that they share."""
    brightness = shifts[1:-1].mean(1, keepdim=True)
    shift = _common(brightness) + _common(shifts[1:-1] - brightness)
    # What pushes the lights into white shows in full only in the shadows, and the other way round.
    shadows, lights = _common(shifts[:2]), _common(shifts[-2:])
    shift = shift.where((shadows <= shift.clamp(min=0)) | (shifts[-1] < 0), shadows)
    return shift.where((lights >= shift.clamp(max=0)) | (shifts[0] >= 0), lights)


def _common(shifts: Tensor) -> Tensor:
    """A cast moves shadows and lights alike. A large, bright object moves only some of them."""
    return shifts.amin(0).clamp(min=0) + shifts.amax(0).clamp(max=0)
