"""The user's own cue: any function from images to images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ...engine import resized
from ..detector import local_features
from ..sample import Batch, Sample
from .cue import Words
from .learnt import Learnt, lessons

LOCAL = 0.25  # a change to less of the image has a place
CHECKED_ON, RELIABLE = 24, 0.7


@dataclass(frozen=True, eq=False)
class Custom(Learnt):
    """Its control is the unchanged image. `change` is never saved."""

    name: str
    change: Callable[[Tensor], Tensor] | None = None
    threshold = 0.25
    is_screened = may_be_evidence = False

    @property
    def has_carriers(self) -> bool:  # type: ignore[override]
        return self.detector is not None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def words(self) -> Words:
        advice = "Apply this change to all classes at random in training."
        return Words(self.name, "Applied to other classes", "No change", advice)

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Custom"]:
        changes = sample.source.changes.items()
        return (cls(name, change) for name, change in changes if callable(change))

    def once_confirmed(self, sample: Sample, target: int) -> "Custom":
        """With a detector, if one can tell fresh changed images from plain ones."""
        if self.detector is not None:
            return self
        keys = sample.others(target)[:CHECKED_ON]
        shares = sample.stack(keys, lambda batch: self._changed(batch).float().mean((1, 2)))
        if not shares.all():
            return self
        features = local_features(sample.looks, sample.shape)
        cue = self.taught(
            sample, lessons(sample, target), features if shares.median() < LOCAL else "grain"
        )
        spots = sample.map(keys, lambda batch: cue.find(cue.add(batch), batch.looks))
        gain = sum(map(bool, spots)) - len(cue.carriers(sample, keys))
        return cue if gain >= RELIABLE * len(keys) else self

    def where(self, batch: Batch) -> Tensor:
        return self._changed(batch).float()

    def _changed(self, batch: Batch) -> Tensor:
        return (self.add(batch) - batch.images).abs().amax(1) > 1 / 255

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
        if not callable(change := sample.source.changes.get(self.name, self.change)):
            raise ValueError(
                f"The function of the cue {self.name!r} was not saved. "
                f"Test it in Python, with cues={{{self.name!r}: function}}."
            )
        return replace(self, change=change)
