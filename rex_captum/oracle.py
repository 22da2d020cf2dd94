"""Renders masks on the inputs' device and reads the model on them. Nothing else calls the model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arguments import is_per_example
from .behavior import Reading
from .config import Output
from .grid import Region
from .isolation import IsolatedModel
from .outputs import are_probabilities, choose_targets, lead_and_odds, scores_of, to_logits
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
        images: Tensor,
        fill: Tensor,
        extras: tuple[Any, ...],
        tiling: Tiling,
        batch_size: int,
    ) -> None:
        self.model, self.images, self.fill, self.extras = model, images, fill, extras
        self.tiling, self.batch_size = tiling, batch_size

    def probe(self, targets: list[int] | None, output: Output) -> list[tuple[Reading, Reading]]:
        """Read each image whole and blank, which settles `targets` and `classes`. Call it first."""
        rows = [row for row in range(len(self.images)) for _ in range(2)]
        regions = [self.tiling.grid.whole, 0] * len(self.images)
        # Cloned, since a compiled model may reuse its output's memory.
        scores = torch.cat([scores.clone() for _, scores in self._run(rows, regions)]).cpu()
        broken = (scores.isnan() | scores.isposinf()).any(1)
        if broken.any():
            first = int(broken.nonzero()[0])
            raise _not_finite(rows[first], masked=first % 2 == 1)
        self._probabilities = are_probabilities(scores, output)
        logits = to_logits(scores, self._probabilities)
        self.classes = logits.shape[1]
        self.targets = choose_targets(targets, logits[::2], scores.shape[1])
        self._targets = self._to_device(np.array(self.targets))
        values = lead_and_odds(logits, torch.tensor(self.targets).repeat_interleave(2))
        readings = list(map(Reading._make, values.tolist()))
        return list(zip(readings[::2], readings[1::2], strict=True))

    def read(self, rows: list[int], regions: list[Region]) -> list[Reading]:
        """One round: image `rows[i]` with only `regions[i]` kept."""
        chunks = [
            lead_and_odds(to_logits(scores, self._probabilities), self._targets[images])
            for images, scores in self._run(rows, regions)
        ]
        values = torch.cat(chunks).cpu().numpy()  # the round's one synchronisation
        if not np.isfinite(values).all():
            raise _not_finite(rows[np.isfinite(values).all(1).argmin()], masked=True)
        return list(map(Reading._make, values.tolist()))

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
            yield images[:count], scores[:count].to(images.device)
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
        keep = self.tiling.expand(cells, images)[:, None]
        batch = _take(self.images, images)
        fill = self.fill if len(self.fill) == 1 else _take(self.fill, images)
        torch.lerp(fill, batch, keep, out=batch)  # exact at 0 and 1, and faster than where
        extras = [
            extra[images.to(extra.device)] if is_per_example(extra) else extra
            for extra in self.extras
        ]
        return images, scores_of(self.model(batch, *extras), len(rows))

    def _to_device(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.images.is_cuda:  # from pageable memory, the copy would wait for the GPU
            return tensor.pin_memory().to(self.images.device, non_blocking=True)
        return tensor.to(self.images.device)


def _take(images: Tensor, rows: Tensor) -> Tensor:
    """A copy of some rows, channels-last if the source is."""
    if not images.is_contiguous() and images.movedim(1, -1).is_contiguous():
        return images.movedim(1, -1).index_select(0, rows).movedim(-1, 1)
    return images.index_select(0, rows)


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
