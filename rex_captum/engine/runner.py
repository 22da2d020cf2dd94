"""Runs the model on any number of questions, a bounded batch at a time."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from .batching import Sizes, is_out_of_memory
from .model import Model
from .tensors import take

Q = TypeVar("Q")
# From questions to the numbers of the images that they are about, and the model's input.
Draw: TypeAlias = Callable[[list[Q]], tuple[Tensor, Tensor]]


class Runner:
    """Counts the rows that it has scored in `passes`, and never the padding."""

    def __init__(self, model: Model, sizes: Sizes, channels_last: bool) -> None:
        self.model, self.sizes, self._channels_last = model, sizes, channels_last
        self.passes = 0

    def run(self, questions: list[Q], draw: Draw[Q]) -> Iterator[tuple[Tensor, Tensor]]:
        """The image numbers and scores of each model call."""
        start = 0
        while start < len(questions):
            chunk = questions[start : start + self.sizes.next_call(len(questions) - start)]
            try:
                images, batch = draw(chunk)
                scores = self.scores(batch, images)
            except RuntimeError as error:
                size = self.sizes.padded(len(chunk))
                if not is_out_of_memory(error) or size <= self.sizes.least:
                    raise
                self.sizes = self.sizes.below(size)
                continue
            yield images, scores
            start += len(chunk)

    def scores(self, batch: Tensor, images: Tensor) -> Tensor:
        """The model's scores for one batch, made from these image numbers."""
        count = len(batch)
        if (size := self.sizes.padded(count)) > count:
            rows = torch.arange(size, device=images.device).clamp(max=count - 1)
            batch, images = take(batch, rows), images[rows]
        if self._channels_last:
            batch = batch.contiguous(memory_format=torch.channels_last)
        scores = self.model(batch, images)[:count]
        self.passes += count
        return scores
