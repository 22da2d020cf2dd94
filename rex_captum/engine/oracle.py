"""The model's readings of masked images. Every method asks this."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..config import REXConfig
from ..search.grid import Region
from ..search.rule import Reading
from .masking import Masker
from .runner import Draw, Q, Runner
from .superpixels import Superpixels
from .target import Ends, Reader, Target
from .tensors import NotFinite, to_device

# From the reader, scores and their image numbers to one value a row.
Measure: TypeAlias = Callable[[Reader, Tensor, Tensor], Tensor]


class Oracle:
    """Reads every image whole and blank as it is built, which settles the targets.

    Args:
        asked: One target for each image, all of one kind.
        verdict: What stands in for the target's lead.

    Attributes:
        ends: Each image's readings, whole and blank.
        whole_scores: The model's scores for the images as they are.
    """

    def __init__(
        self,
        runner: Runner,
        masker: Masker,
        superpixels: Superpixels,
        asked: Sequence[Target],
        config: REXConfig,
        verdict: Measure | None = None,
    ) -> None:
        self.runner, self.masker, self.superpixels = runner, masker, superpixels
        self.images, self._verdict = masker.images, verdict
        rows = range(len(self.images))
        questions = [(row, region) for row in rows for region in (superpixels.grid.whole, 0)]
        # Cloned, since a compiled model may reuse its output's memory.
        scores = torch.cat([each.clone() for _, each in runner.run(questions, self._draw_regions)])
        broken = (scores.isnan() | scores.isposinf()).flatten(1).any(1).cpu()
        if broken.any():
            first = int(broken.nonzero()[0])
            raise _not_finite(first // 2, masked=first % 2 == 1)
        self.whole_scores = scores[::2]
        ends = Ends(scores[::2], scores[1::2], runner.model.isolated.lineage)
        self.reader = type(asked[0]).reader(asked, ends, config)
        values = self._lead_and_odds(self.reader, scores, self._numbers(questions))
        readings = list(map(Reading._make, values.tolist()))
        self.ends = list(zip(readings[::2], readings[1::2], strict=True))

    def read(self, questions: list[tuple[int, Region]]) -> list[Reading]:
        """One round. Each question is an image's number and the region to keep of it."""
        values = self._round(questions, self._draw_regions, self._lead_and_odds)
        return list(map(Reading._make, values.tolist()))

    def read_masks(self, questions: list[tuple[int, Tensor]]) -> list[Reading]:
        """The same for bool masks of pixels, which need not follow the superpixels."""
        values = self._round(questions, self._draw_masks, self._lead_and_odds)
        return list(map(Reading._make, values.tolist()))

    def measure(self, questions: list[tuple[int, Region]], measure: Measure) -> np.ndarray:
        return self._round(questions, self._draw_regions, measure)

    def _lead_and_odds(self, reader: Reader, scores: Tensor, images: Tensor) -> Tensor:
        values = reader.read(scores, images)
        if self._verdict is not None:
            values[:, 0] = self._verdict(reader, scores, images)
        return values

    def _round(self, questions: list, draw: Draw[Q], measure: Measure) -> np.ndarray:
        calls = self.runner.run(questions, draw)
        chunks = [measure(self.reader, scores, images) for images, scores in calls]
        if not chunks:
            return np.zeros(0)
        values = torch.cat(chunks).cpu().numpy()  # the round's one synchronisation
        if not np.isfinite(values).all():
            raise _not_finite(questions[np.argwhere(~np.isfinite(values))[0, 0]][0], masked=True)
        return values

    def _draw_regions(self, questions: list[tuple[int, Region]]) -> tuple[Tensor, Tensor]:
        images = self._numbers(questions)
        cells = self.superpixels.grid.to_array([region for _, region in questions])
        keep = to_device(cells, self.images.device).to(self.images.dtype)
        return images, self.masker(images, self.superpixels.expand(keep, images)[:, None])

    def _draw_masks(self, questions: list[tuple[int, Tensor]]) -> tuple[Tensor, Tensor]:
        images, keep = self._numbers(questions), torch.stack([mask for _, mask in questions])
        return images, self.masker(images, keep[:, None].to(self.images))

    def _numbers(self, questions: Sequence[tuple[int, object]]) -> Tensor:
        return to_device(np.array([image for image, _ in questions]), self.images.device)


def _not_finite(image: int, masked: bool) -> NotFinite:
    if masked:
        return NotFinite(
            f"The model returns NaN or infinite scores for image {image} once pixels are removed. "
            "Check for a division by the image's own norm or spread, or use other baselines."
        )
    return NotFinite(
        f"The model returns NaN or infinite scores for image {image}. "
        "Check its weights, its precision and the image's normalisation."
    )
