"""The user's own cue: any function from images to images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ...engine import resized
from ..sample import Batch, Sample
from .cue import Cue, Spot, Words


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
        is_batch = isinstance(changed, Tensor) and changed.ndim == 4
        if not is_batch or changed.movedim(batch.axis, 1).shape[:2] != batch.inputs.shape[:2]:
            raise ValueError(
                f"The cue {self.name!r} got images of shape {tuple(given.shape)}. It must return "
                f"as many, with the same channels, and gave {getattr(changed, 'shape', changed)}."
            )
        inputs = changed.detach().movedim(batch.axis, 1).to(given.device)
        return resized(batch.normalisation.to_pixels(inputs), batch.images.shape[2:])  # if cropped

    def control(self, batch: Batch) -> Tensor:
        return batch.images

    def moved_to(self, sample: Sample, size: Sequence[int]) -> "Custom":
        if (change := sample.source.changes.get(self.name, self.change)) is None:
            raise ValueError(
                f"The function of the cue {self.name!r} was not saved. "
                f"Test it in Python, with cues={{{self.name!r}: function}}."
            )
        return replace(self, change=change)
