"""Takes the model's input from validation batches, without touching the loader."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .batches import split_batch
from .classifier import Classifier
from .watch import Recording, find_source, record_next_step, refuse_embedding


class Feed:
    """Call `open` before a validation step and `take` after it."""

    def __init__(self, classifier: Classifier, batch_fn: Callable[[Any], Any] | None) -> None:
        self.classifier, self.batch_fn = classifier, batch_fn
        self.sources: dict[int, nn.Module | None] = {}  # for each loader that has been checked
        self._batch: tuple[Tensor, list[int] | None] | None = None
        self._seen = Recording()

    @property
    def is_open(self) -> bool:
        return self._batch is not None

    def open(self, batch: Any, loader: int, step: str) -> None:
        images, labels = split_batch(batch, self.batch_fn)
        self._batch = images.detach().clone(), labels  # the step may change it in place
        needs_watching = loader not in self.sources or self.sources[loader] is not None
        if needs_watching and self.classifier.forward_fn is None:
            self._seen = record_next_step(self.classifier.module, step)

    def take(self, loader: int) -> tuple[Tensor, list[int] | None]:
        """The images as the model must be given them, and their labels."""
        assert self._batch is not None
        (images, labels), seen = self._batch, self._seen
        self._batch, self._seen = None, Recording()
        source = self.sources.get(loader)
        if loader not in self.sources and self.classifier.forward_fn is None:
            source = find_source(
                self.classifier.module, images, seen.calls, self.classifier.precision
            )
        if source is not None:
            images = next(given for module, given in seen.calls if module is source)
        if loader not in self.sources:
            refuse_embedding(self.classifier.check(images), seen)
            self.sources[loader] = source
        return images, labels
