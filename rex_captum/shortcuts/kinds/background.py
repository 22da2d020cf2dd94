"""A background: whatever surrounds the subject."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...methods import REX, each_or_error
from ...removal import Inpaint
from ..sample import Batch, Sample
from ..subjects import GIVE_SUBJECTS
from .cue import Cue, Exhibit, Spot, Untestable, Words
from .matching import blurred, detail
from .traits import FEWEST_DONORS, Boundary, controls_for, donors_for, standing_out

DONORS = 24
RIM = 1 / 8  # of a side
# A donor's mask is grown by this share of a side, so that nothing of its subject comes along.
GROWTH = 0.04
LARGEST_SUBJECT = 0.8  # of a donor
EXPLAINED = 4


@dataclass(frozen=True, eq=False)
class Background(Cue):
    """An image keeps its subject and takes the rest from a donor.

    Attributes:
        donors: Images of the class with their subjects painted out, in 8 bits.
        controls: The same of other images, whose classes are `control_classes`.
        direction: With `level`, tells a carrier by its `_rim`, which needs no subject.
    """

    donors: Tensor
    controls: Tensor
    control_classes: Tensor
    direction: Tensor
    level: float
    kind = "background"
    words = Words(
        "the background",
        "Put behind other classes' subjects",
        "A background of their own class",
        "Add images of each class in the others' surroundings, or swap backgrounds in training.",
    )
    threshold = 0.25
    margin_without_labels = 0.1

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Background"]:
        """Always one, since no simple measure tells whether backgrounds go with a class."""
        if reason := sample.without_subjects:
            raise Untestable(reason)
        own, others = sample.members(target), sample.others(target)
        if len(own) >= FEWEST_DONORS:
            rims = [sample.measured(each, _rim) for each in (own, others)]
            own = [own[row] for row in standing_out(*rims)]
        (_, donors), (keys, controls) = _scenes(sample, own), _scenes(sample, others)
        classes = torch.tensor([sample.classes[key] for key in keys])
        yield cls(donors, controls, classes, *Boundary.between(*rims))

    def usable(self, sample: Sample, keys: Sequence[int]) -> list[int]:
        return sample.with_subjects(keys)

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return Boundary(self.direction, self.level).beyond(_rim(images))

    def add(self, batch: Batch) -> Tensor:
        return _in_front_of(batch, donors_for(batch, self.donors) / 255)

    def control(self, batch: Batch) -> Tensor:
        return _in_front_of(batch, controls_for(batch, self.controls, self.control_classes) / 255)

    def remove(self, batch: Batch) -> Tensor:
        return _in_front_of(batch, donors_for(batch, self.controls) / 255)

    def exhibits(self, sample: Sample, target: int, carriers: Mapping[int, Spot]) -> list[Exhibit]:
        """What in the background counts: explanations of carriers without their subjects."""
        source, normalisation = sample.source, sample.normalisation
        config = replace(
            source.config, output="probabilities", channel_axis=None, max_explanations=3
        )

        def explain(batch: Batch) -> Iterator[Tensor | None]:
            like = batch.inputs[:1]
            reference = normalisation.to_inputs(_sized(self.controls[:16].to(like) / 255, like))
            for key, scene in zip(batch.keys, _painted_out(batch), strict=True):

                def model(images: Tensor, key: int = key) -> Tensor:
                    answers = source.probabilities(images.to(like.dtype), [key] * len(images))
                    return torch.stack(list(answers)).to(images.device)

                rex = REX(model, config, reference=reference)
                sets = each_or_error(
                    lambda x, rex=rex: rex.explain(x[0], target=target),
                    [normalisation.to_inputs(scene[None])],
                )
                found = [x.masks.any(0) for x in sets if not isinstance(x, Exception) and len(x)]
                yield (scene.cpu() * (0.25 + 0.75 * found[0])) if found else None

        keys = sample.with_subjects(list(carriers))
        answers = sample.predictions(keys, _painted_out)
        keys = [key for key, (each,) in zip(keys, answers, strict=True) if each == target]
        shown = [each for each in sample.map(keys[:EXPLAINED], explain) if each is not None]
        title = "Without their subjects, the bright parts are enough for the class"
        return [Exhibit(title, torch.stack(shown), [""] * len(shown))] if shown else []


def _scenes(sample: Sample, keys: Sequence[int]) -> tuple[list[int], Tensor]:
    found: list[int] = []
    for start in range(0, min(len(keys), 3 * DONORS), DONORS // 3):
        if len(found) < DONORS:
            some = sample.with_subjects(keys[start : start + DONORS // 3])
            found += [key for key in some if sample.subject_share(key) < LARGEST_SUBJECT]
    if len(found) < FEWEST_DONORS:
        raise Untestable(f"too few images have a clear subject. {GIVE_SUBJECTS}")
    return found, sample.stack(found, lambda x: (255 * _painted_out(x).clamp(0, 1)).round().byte())


def _painted_out(batch: Batch) -> Tensor:
    reach = round(GROWTH * max(batch.images.shape[2:]))
    return Inpaint()(batch.images, blurred(batch.subjects().float(), 2 * reach + 1) == 0)


def _in_front_of(batch: Batch, scenes: Tensor) -> Tensor:
    return batch.images.where(batch.subjects(), _sized(scenes, batch.images))


def _sized(scenes: Tensor, like: Tensor) -> Tensor:
    return interpolate(scenes, like.shape[2:], mode="bilinear")


def _rim(images: Tensor) -> Tensor:
    """The colour, contrast and detail at the top, the bottom and the sides."""
    features = []
    for layer, is_detail in ((images, False), (detail(images).abs().mean(1, keepdim=True), True)):
        down, across = (max(round(RIM * each), 1) for each in layer.shape[2:])
        sides = torch.cat([layer[..., :across], layer[..., -across:]], 3)
        for part in (layer[..., :down, :], layer[..., -down:, :], sides):
            mean = part.mean((2, 3))
            features += (
                [(mean + 1e-3).log()]
                if is_detail
                else [mean, part.std((2, 3)).mean(1, keepdim=True)]
            )
    return torch.cat(features, 1)
