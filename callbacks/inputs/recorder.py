"""Takes the model's input from the validation batches of one run, without touching the loader."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from rex_captum.engine import Task
from rex_captum.loading.batches import BatchParts, Images, copy_of

from ..options import SetupError
from .arguments import batch_of_one
from .classifier import Classifier, ModelInput
from .recording import Recording, Weights, record_next_step
from .replay import Replay, checked_rows, find_replay


class RecordedBatch(NamedTuple):
    """As it came from the loader, and as the model got it."""

    parts: BatchParts
    images: Images
    input: Callable[[int], ModelInput]  # of a row
    classes: int  # 0 for a detector, which does not tell
    predictions: list[int] | None
    task: Task


class Recorder:
    """Call `open` before a validation step and `take` after it."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.replays: dict[int, Replay] = {}  # for each loader that has been checked
        self._weights: Weights | None = None
        self._open: tuple[BatchParts, Recording] | None = None

    def validated_weights(self) -> AbstractContextManager[None]:
        return nullcontext() if self._weights is None else self._weights.in_place()

    def open(self, parts: BatchParts, loader: int, step: str) -> None:
        is_exact = loader in self.replays and self.replays[loader].is_exact
        record = Recording(len(parts.images), not is_exact, wants_weights=self._weights is None)
        self._open = parts._replace(images=copy_of(parts.images)), record  # a step may change them
        record_next_step(self.classifier.module, step, record)

    def take(self, loader: int, batch: Any) -> RecordedBatch | None:
        if self._open is None:
            return None
        (parts, record), self._open = self._open, None
        options, config = self.classifier.options, self.classifier.config
        self._weights = self._weights or record.weights or Weights(self.classifier.module)
        if loader not in self.replays:
            with self.validated_weights():
                self.replays[loader] = find_replay(self.classifier, parts.images, record)
        replay = self.replays[loader]
        if replay.task == "maps" and options.target_fn is None:
            raise SetupError(
                "The model returns a map of scores, so say what to explain of it: pass "
                "target_fn=lambda output, batch: targets.Region(mask, label)."
            )
        arguments = replay.arguments(parts.images, record)
        classes = max(replay.outputs or 0, 0 if config.multilabel else 2)
        classes *= replay.task != "boxes"
        options.check_fit(arguments.images.shape[config.channel_axis or 1], classes)

        @cache  # so that all who keep an image share one copy
        def input_of(row: int) -> ModelInput:
            own = options.target_fn and batch_of_one(batch, row, record.count)
            return replace(replay.input(arguments, record, row), batch=own)

        predictions = replay.predictions(record)
        return RecordedBatch(parts, arguments.images, input_of, classes, predictions, replay.task)

    def rehearse(self, batch: RecordedBatch) -> None:
        """Explains a little, so that whatever REX would refuse is refused before any training."""
        quick = replace(self.classifier, config=replace(self.classifier.config, max_explanations=1))
        errors = []
        with self.validated_weights():
            for row in checked_rows(batch.parts.images):
                try:
                    quick.explain([batch.input(row)])
                except Exception as error:  # it may be this image's fault
                    errors.append(error)
                else:
                    return
        raise errors[0]
