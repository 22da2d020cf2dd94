"""The user's own cue: any function from images to images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate

from ..sample import Batch, Sample
from .cue import CUES, Cue, Spot, Words


@dataclass(frozen=True, eq=False)
class Custom(Cue):
    """Its control is the unchanged image. `change` is never saved."""

    name: str
    change: Callable[[Tensor], Tensor] | None = None
    threshold = 0.25
    has_carriers = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def words(self) -> Words:
        advice = "Apply this change to all classes at random in training."
        return Words(self.name, "Applied to other classes", "No change", advice)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Custom"]:
        return (cls(*each) for each in sample.source.changes.items())

    def spot(self, images: Tensor) -> Sequence[Spot]:
        return [None] * len(images)

    def add(self, batch: Batch) -> Tensor:
        assert self.change is not None
        given = batch.inputs.movedim(1, batch.axis)
        changed = self.change(given.clone())
        if not (isinstance(changed, Tensor) and changed.ndim == 4) or (
            changed.movedim(batch.axis, 1).shape[:2] != batch.inputs.shape[:2]
        ):
            raise ValueError(
                f"The cue {self.name!r} got images of shape {tuple(given.shape)}. It must return "
                f"as many, with the same channels, and gave {getattr(changed, 'shape', changed)}."
            )
        pixels = batch.normalisation.to_pixels(
            changed.detach().movedim(batch.axis, 1).to(given.device)
        )
        return interpolate(pixels, batch.images.shape[2:], mode="bilinear")  # a crop is smaller

    def control(self, batch: Batch) -> Tensor:
        return batch.images

    def moved_to(self, sample: Sample, size: Sequence[int]) -> "Custom":
        if (change := sample.source.changes.get(self.name, self.change)) is None:
            raise ValueError(
                f"The function of the cue {self.name!r} was not saved. "
                f"Test it in Python, with cues={{{self.name!r}: function}}."
            )
        return replace(self, change=change)


def checked_changes(cues: Any) -> dict[str, Callable[[Tensor], Tensor]]:
    cues = {} if cues is None else cues
    if not isinstance(cues, Mapping) or not all(
        isinstance(x, str) and callable(cues[x]) for x in cues
    ):
        raise TypeError(f"cues must be a dict from names to functions of images, not {cues!r:.60}.")
    if clash := cues.keys() & {each.kind for each in CUES}:
        raise ValueError(
            f"{clash.pop()!r} is a kind of rex-captum's own. Give your cue another name."
        )
    return dict(cues)
