"""Runs the model on any number of questions, in batches of the sizes that suit it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from .model import Model
from .tensors import take

# Pixels in a default batch. A CPU slows down once a batch outgrows its cache.
CPU_PIXELS = 8 * 224 * 224
ACCELERATOR_PIXELS = 256 * 224 * 224
USUAL_SIZES = (4, 8, 16, 32, 64, 128, 256)
# A call is padded by at most this share, or these few rows. Otherwise it leaves some for the next.
PADDING_SHARE = 0.3
PADDING_ROWS = 7
_TOO_LARGE = re.compile(
    "out of memory|allocate memory|ALLOC_FAILED|CUDNN_STATUS_NOT_SUPPORTED|unable to find an engine"
    "|32-?bit ?index|INT_MAX|Invalid buffer size",
    re.IGNORECASE,
)
HEAP_BYTES = 31 * 2**20  # just under the most that glibc will raise its mmap threshold to
Q = TypeVar("Q")
# From questions to the numbers of the images that they are about, and the model's input.
Draw: TypeAlias = Callable[[list[Q]], tuple[Tensor, Tensor]]


def default_batch_size(spatial: Sequence[int], device: torch.device) -> int:
    pixels, most = (CPU_PIXELS, 256) if device.type == "cpu" else (ACCELERATOR_PIXELS, 1024)
    return min(max(pixels // math.prod(spatial), 1), most)


def is_out_of_memory(error: Exception) -> bool:
    """Whether a batch was too large. Each backend says so in its own way."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(
        _TOO_LARGE.search(str(error))
    )


@dataclass(frozen=True)
class Sizes:
    """From `least` to `most` rows.

    Attributes:
        few: Compilers and cuDNN plan anew for each batch size, so they see only a few.
    """

    least: int
    most: int
    few: bool

    def padded(self, count: int) -> int:
        sizes = (*USUAL_SIZES, self.most) if self.few else (count,)
        return min(max(min(size for size in sizes if size >= count), self.least), self.most)

    def next_call(self, waiting: int) -> int:
        """How many of so many rows to put into one call."""
        count = min(waiting, self.most)
        if self.padded(count) - count <= max(PADDING_SHARE * count, PADDING_ROWS):
            return count
        return max([size for size in USUAL_SIZES if self.least <= size < count], default=count)

    def below(self, size: int) -> "Sizes":
        """After `size` rows have not fitted in memory."""
        return replace(self, most=max(size // 2, self.least))


class Runner:
    """Counts the rows that it has scored in `passes`, and never the padding."""

    def __init__(self, model: Model, sizes: Sizes, channels_last: bool) -> None:
        self.model, self.sizes, self._channels_last = model, sizes, channels_last
        self.passes = 0
        self.on_call: Callable[[], object] = lambda: None

    def run(self, questions: list[Q], draw: Draw[Q]) -> Iterator[tuple[Tensor, Tensor]]:
        """The image numbers and scores of each model call."""
        start = 0
        while start < len(questions):
            chunk = questions[start : start + self.sizes.next_call(len(questions) - start)]
            try:
                images, batch = draw(chunk)
                scores = self.scores(batch, images)
            except Exception as error:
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
        self.on_call()
        return scores


def keep_activations_on_heap() -> None:
    """Once glibc has freed a block this large, it serves smaller ones from its heap.

    Until then it maps a model's activations anew in each call, which can take 40% of the time.
    """
    torch.empty(HEAP_BYTES, dtype=torch.uint8, device="cpu")
