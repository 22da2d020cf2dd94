"""Reads the model on masked images, in batches. Every method calls the model through this."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arguments import is_per_example
from .behavior import Behavior
from .config import REXConfig
from .grid import Region
from .isolation import IsolatedModel
from .outputs import Head, lead_and_odds, scores_of
from .renderer import Renderer
from .rule import Reading
from .tiling import Tiling

# Pixels in a default batch. A CPU slows down once a batch outgrows its cache.
CPU_PIXELS = 8 * 224 * 224
ACCELERATOR_PIXELS = 256 * 224 * 224
PADDED_SIZES = 4


def default_batch_size(spatial: Sequence[int], device: torch.device) -> int:
    pixels, most = (CPU_PIXELS, 256) if device.type == "cpu" else (ACCELERATOR_PIXELS, 1024)
    return min(max(pixels // math.prod(spatial), 1), most)


class Oracle:
    """The model's readings of masked images, a bounded batch at a time."""

    def __init__(
        self,
        model: IsolatedModel,
        renderer: Renderer,
        extras: tuple[Any, ...],
        tiling: Tiling,
        batch_size: int,
        verdict: Behavior | None,
    ) -> None:
        self.model, self.renderer, self.extras = model, renderer, extras
        self.images, self.tiling, self.batch_size = renderer.images, tiling, batch_size
        self._verdict = verdict
        if self.images.is_cpu:
            # Once glibc has freed a block this large, it keeps a model's activations on its heap.
            # Until then it maps them anew in each call, which can take 40% of the time.
            torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    def probe(self, targets: list[int] | None, config: REXConfig) -> None:
        """Read each image whole and blank into `ends`, and settle `head` and `targets`."""
        rows = [row for row in range(len(self.images)) for _ in range(2)]
        regions = [self.tiling.grid.whole, 0] * len(self.images)
        # Cloned, since a compiled model may reuse its output's memory.
        scores = torch.cat([scores.clone() for _, scores in self._run(rows, regions)])
        broken = (scores.isnan() | scores.isposinf()).any(1).cpu()
        if broken.any():
            first = int(broken.nonzero()[0])
            raise _not_finite(rows[first], masked=first % 2 == 1)
        self.head = Head.of(scores, config)
        self.targets = self.head.choose_targets(targets, scores[::2])
        self._targets = self._to_device(np.array(self.targets))
        values = self._lead_and_odds(scores, self._to_device(np.array(rows)))
        readings = list(map(Reading._make, values.tolist()))
        self.ends = list(zip(readings[::2], readings[1::2], strict=True))

    def read(self, rows: list[int], regions: list[Region]) -> list[Reading]:
        """One round: image `rows[i]` with only `regions[i]` kept."""
        return list(map(Reading._make, self._round(rows, regions, self._lead_and_odds).tolist()))

    def measure(self, rows: list[int], regions: list[Region], behavior: Behavior) -> np.ndarray:
        """One round, read through a behavior."""
        return self._round(rows, regions, partial(self.apply, behavior))

    def scores(self, batch: Tensor, images: Tensor) -> Tensor:
        """The model's scores for a batch made from these image numbers."""
        extras = [
            extra[images.to(extra.device)] if is_per_example(extra) else extra
            for extra in self.extras
        ]
        try:
            output = self.model(batch, *extras)
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            if batch.ndim == 4 or self.model.has_run or isinstance(error, torch.OutOfMemoryError):
                raise
            raise ValueError(
                f"The model fails on inputs of shape {tuple(self.images.shape)}, which REX takes "
                "as signals (N, C, L) or volumes (N, C, D, H, W). Images need (N, C, H, W): add "
                f"the batch with images[None], or a grey channel with images[:, None]. ({error})"
            ) from error
        return scores_of(output, len(batch)).to(images.device)

    def apply(self, behavior: Behavior, scores: Tensor, images: Tensor) -> Tensor:
        view = self.head.raw if getattr(behavior, "is_raw", False) else self.head.logits
        values = behavior(*view(scores, self._targets[images]))
        if not isinstance(values, Tensor) or values.shape != images.shape:
            raise ValueError(
                f"The behavior returns {getattr(values, 'shape', type(values).__name__)} for "
                f"{len(images)} rows of logits. It must return a tensor with one value a row."
            )
        if values.dtype == torch.bool:  # as a verdict, False must be negative
            return 2.0 * values - 1
        return values.to(torch.promote_types(values.dtype, torch.float32))

    def _lead_and_odds(self, scores: Tensor, images: Tensor) -> Tensor:
        values = lead_and_odds(*self.head.logits(scores, self._targets[images]))
        if self._verdict is not None:
            values[:, 0] = self.apply(self._verdict, scores, images)
        return values

    def _round(
        self, rows: list[int], regions: list[Region], reduce: Callable[[Tensor, Tensor], Tensor]
    ) -> np.ndarray:
        chunks = [reduce(scores, images) for images, scores in self._run(rows, regions)]
        values = torch.cat(chunks).cpu().numpy()  # the round's one synchronisation
        if not np.isfinite(values).all():
            raise _not_finite(rows[np.argwhere(~np.isfinite(values))[0, 0]], masked=True)
        return values

    def _run(self, rows: list[int], regions: list[Region]) -> Iterator[tuple[Tensor, Tensor]]:
        """The image numbers and scores of each model call."""
        start = 0
        while start < len(rows):
            count = min(self.batch_size, len(rows) - start)
            chunk, padding = slice(start, start + count), self._padding(count)
            try:
                images, scores = self._call(
                    rows[chunk] + [rows[start]] * padding,
                    regions[chunk] + [regions[start]] * padding,
                )
            except torch.OutOfMemoryError:
                if count + padding == 1:
                    raise
                self.batch_size = (count + padding) // 2
                continue
            yield images[:count], scores[:count]
            start += count

    def _padding(self, count: int) -> int:
        """Compilers and cuDNN plan anew for each batch size, so they see only a few."""
        if not (self.model.is_compiled or self.images.is_cuda):
            return 0
        sizes = [self.batch_size >> halvings for halvings in range(PADDED_SIZES)]
        return min(size for size in sizes if size >= count) - count

    def _call(self, rows: list[int], regions: list[Region]) -> tuple[Tensor, Tensor]:
        images = self._to_device(np.array(rows))
        cells = self._to_device(self.tiling.grid.to_array(regions)).to(self.images.dtype)
        batch = self.renderer(images, self.tiling.expand(cells, images)[:, None])
        return images, self.scores(batch, images)

    def _to_device(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.images.is_cuda:  # from pageable memory, the copy would wait for the GPU
            return tensor.pin_memory().to(self.images.device, non_blocking=True)
        return tensor.to(self.images.device)


def _not_finite(image: int, masked: bool) -> ValueError:
    if masked:
        return ValueError(
            f"The model returns NaN or infinite scores for image {image} once pixels are removed. "
            "Check for a division by the image's own norm or spread, or use other baselines."
        )
    return ValueError(
        f"The model returns NaN or infinite scores for image {image}. "
        "Check its weights, its precision and the image's normalisation."
    )
