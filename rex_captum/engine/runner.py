"""Runs the model on any number of questions, a bounded batch at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from .isolation import IsolatedModel
from .tensors import is_per_example

Q = TypeVar("Q")
# From questions to the numbers of the images that they are about, and the model's input.
Draw: TypeAlias = Callable[[list[Q]], tuple[Tensor, Tensor]]

# Pixels in a default batch. A CPU slows down once a batch outgrows its cache.
CPU_PIXELS = 8 * 224 * 224
ACCELERATOR_PIXELS = 256 * 224 * 224
PADDED_SIZES = 4


def default_batch_size(spatial: Sequence[int], device: torch.device) -> int:
    pixels, most = (CPU_PIXELS, 256) if device.type == "cpu" else (ACCELERATOR_PIXELS, 1024)
    return min(max(pixels // math.prod(spatial), 1), most)


class Runner:
    """The only caller of the model.

    Args:
        extras: The model's other arguments.
        to_scores: From the model's output and the batch's length to a tensor with a row an image.
    """

    def __init__(
        self,
        model: IsolatedModel,
        extras: tuple[Any, ...],
        to_scores: Callable[[Any, int], Tensor],
        batch_size: int,
    ) -> None:
        self.model, self.batch_size = model, batch_size
        self._extras, self._to_scores = extras, to_scores

    def run(self, questions: list[Q], draw: Draw[Q]) -> Iterator[tuple[Tensor, Tensor]]:
        """The image numbers and scores of each model call."""
        start = 0
        while start < len(questions):
            chunk = questions[start : start + self.batch_size]
            padded = chunk + chunk[:1] * self._padding(len(chunk))
            try:
                images, batch = draw(padded)
                scores = self.scores(batch, images)
            except torch.OutOfMemoryError:
                if len(padded) == 1:
                    raise
                self.batch_size = len(padded) // 2
                continue
            yield images[: len(chunk)], scores[: len(chunk)]
            start += len(chunk)

    def scores(self, batch: Tensor, images: Tensor) -> Tensor:
        """The model's scores for a batch made from these image numbers."""
        extras = [
            extra[images.to(extra.device)] if is_per_example(extra) else extra
            for extra in self._extras
        ]
        output = self.model(batch, *extras)
        return self._to_scores(output, len(batch)).to(images.device)

    def _padding(self, count: int) -> int:
        """Compilers and cuDNN plan anew for each batch size, so they see only a few."""
        if not (self.model.is_compiled or self.model.device.type == "cuda"):
            return 0
        sizes = [self.batch_size >> halvings for halvings in range(PADDED_SIZES)]
        return min(size for size in sizes if size >= count) - count
