"""The model's readings of masked images. Every method asks this."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..config import REXConfig
from ..search.grid import Region
from ..search.rule import Reading
from .batching import Draw, Q, Runner
from .masking import Masker
from .superpixels import Superpixels
from .target import Ends, Reader, Target
from .tensors import NotFinite, on_host, take, to_device, to_host

# From the reader, scores and their image numbers to one value a row.
Measure: TypeAlias = Callable[[Reader, Tensor, Tensor], Tensor]
Blanks: TypeAlias = Literal["each", "shared", "none"]
FREE_SHARE = 0.25  # a call with less of a batch keeps an accelerator waiting for the host


class Oracle:
    """Reads every image whole and blank as it is built, which settles the targets.

    Args:
        asked: One target for each image, all of one kind.
        verdict: What stands in for the target's lead.
        blanks: Whether to read each image's, one for all images on a fill, or none. Then the
            whole image stands in, which is enough to predict.
        sources: Equal for rows that are one image, asked about for several targets.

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
        blanks: Blanks = "each",
        sources: Sequence[int] | None = None,
    ) -> None:
        self.runner, self.masker, self.superpixels = runner, masker, superpixels
        self.images, self._verdict = masker.images, verdict
        self._pool = self.images  # and after them any donors
        self._donors: Sequence[Sequence[int]] = [()] * len(self.images)
        self._sources = sources or range(len(self.images))
        self._group_twins(blanks == "shared")
        step = 1 if blanks == "none" else 2
        scores = self._end_scores([superpixels.grid.whole, 0][:step])
        self.whole_scores = scores[::step]
        lineage = runner.model.isolated.lineage
        ends = Ends(scores[::step], scores[step - 1 :: step], lineage, superpixels.spatial)
        self.reader = type(asked[0]).reader(asked, ends, config)
        readings = self._end_readings(scores, step)
        self.ends = list(zip(readings[::step], readings[step - 1 :: step], strict=True))

    def refilled(self, masker: Masker, donors: Sequence[Sequence[Tensor]]) -> "Oracle":
        """An oracle for the same images and targets on other fills.

        Args:
            donors: For each image, others that its search may cut regions from.
        """
        other = copy.copy(self)
        distinct = {id(each): each for some in donors for each in some}
        rows = {key: row for row, key in enumerate(distinct, len(self.images))}
        other.masker, other._donors = masker, [[rows[id(x)] for x in some] for some in donors]
        other._group_twins(shares_blanks=True)
        if distinct:
            other._pool = torch.cat([self.images, torch.stack(list(distinct.values()))])
        blanks = other._end_readings(other._end_scores([0]))
        other.ends = [(whole, blank) for (whole, _), blank in zip(self.ends, blanks, strict=True)]
        return other

    def _group_twins(self, shares_blanks: bool) -> None:
        fill, count = self.masker.fill, len(self.images)
        fills: list[object] = [None] * count
        if fill is not None and len(fill) > 1:
            fills = [hash(each.tobytes()) for each in on_host(fill).numpy()]
        self.twins = twins_of(self._sources, fills)
        # A blank shows nothing of its image, so one serves all that have its fill.
        is_shared = shares_blanks and fill is not None and not self.runner.model.has_rows
        self._blank_twins = twins_of([0] * count, fills) if is_shared else self.twins

    @property
    def precision(self) -> str:
        return str(self.runner.model.isolated.lineage.precision).removeprefix("torch.")

    def room(self, waiting: int, running: int) -> int:
        """A GPU gets a second call to go on with, if that is large enough to be worth one."""
        sizes = self.runner.sizes
        if running and not (self.images.is_cuda and running == 1 and 2 * waiting >= sizes.most):
            return 0
        return sizes.next_call(waiting)

    def ahead(self, questions: list[tuple[int, Region]]) -> list[tuple[int, Region]]:
        """An accelerator runs a few more rows for nothing, so it gets each region's donors too."""
        grid, asked = self.superpixels.grid, set(questions)
        room = (
            0 if self.images.is_cpu else int(FREE_SHARE * self.runner.sizes.most) - len(questions)
        )
        extra = dict.fromkeys(
            (image, region & grid.whole | (donor + 1) << grid.size)
            for image, region in sorted(questions, key=lambda each: each[1] <= grid.whole)
            for donor in range(len(self._donors[image]) * (room > 0))
        )
        return [each for each in extra if each not in asked][:room]

    def submit(self, questions: list[tuple[int, Region]]) -> Callable[[], list[Reading]]:
        """Each question is an image's number and the region to keep of it."""
        values = self._start(questions, self._draw_regions, self._lead_and_odds)
        return lambda: readings_of(values())

    def picture_of(self, image: int, region: Region) -> tuple[int, int, Region]:
        """Equal for questions that show the model the same."""
        grid = self.superpixels.grid
        donor = region >> grid.size
        content = self._donors[image][donor - 1] if donor else -1
        return self.twins[image][0], content, region & grid.whole

    def submit_for_twins(self, questions: list[tuple[int, Region]]) -> Callable[[], np.ndarray]:
        """Each question's values for every twin of its image: (questions, twins, values)."""
        most = max(map(len, self.twins))
        table = [[*each, *[each[0]] * (most - len(each))] for each in self.twins]
        twins = to_device(np.array(table), self.images.device)

        def for_twins(reader: Reader, scores: Tensor, images: Tensor) -> Tensor:
            return torch.stack([self._lead_and_odds(reader, scores, x) for x in twins[images].T], 1)

        return self._start(questions, self._draw_regions, for_twins)

    def read_masks(self, questions: list[tuple[int, Tensor]]) -> list[Reading]:
        """For bool masks of pixels, which need not follow the superpixels."""
        return readings_of(self._start(questions, self._draw_masks, self._lead_and_odds)())

    def measure(self, questions: list[tuple[int, Region]], measure: Measure) -> np.ndarray:
        return self._start(questions, self._draw_regions, measure)()

    def lead_and_odds(self, scores: Tensor, images: Tensor) -> Tensor:
        return self._lead_and_odds(self.reader, scores, images)

    def _lead_and_odds(self, reader: Reader, scores: Tensor, images: Tensor) -> Tensor:
        values = reader.read(scores, images)
        if self._verdict is not None:
            values[:, 0] = self._verdict(reader, scores, images)
        return values

    def _end_scores(self, regions: list[Region]) -> Tensor:
        pairs = zip(self.twins, self._blank_twins, strict=True)
        asked = [((x if region else y)[0], region) for x, y in pairs for region in regions]
        places = {question: at for at, question in enumerate(dict.fromkeys(asked))}
        questions = list(places)
        calls = self.runner.run(questions, self._draw_regions)
        # Cloned, since a compiled model may reuse its output's memory.
        scores = torch.cat([each.clone() for _, each in calls])
        broken = (scores.isnan() | scores.isposinf()).flatten(1).any(1).cpu()
        if broken.any():
            image, region = questions[int(broken.nonzero()[0])]
            raise _not_finite(image, masked=not region)
        return scores if len(asked) == len(places) else scores[[places[each] for each in asked]]

    def _end_readings(self, scores: Tensor, each: int = 1) -> list[Reading]:
        images = torch.arange(len(scores), device=scores.device) // each
        return readings_of(self.lead_and_odds(scores, images))

    def _start(self, questions: list, draw: Draw[Q], measure: Measure) -> Callable[[], np.ndarray]:
        calls = self.runner.run(questions, draw)
        chunks = [measure(self.reader, scores, images) for images, scores in calls]
        arrival = to_host(torch.cat(chunks) if chunks else torch.zeros(0))

        def finish() -> np.ndarray:
            values = arrival()
            if not np.isfinite(values).all():
                first = np.argwhere(~np.isfinite(values))[0, 0]
                raise _not_finite(questions[first][0], masked=True)
            return values

        return finish

    def _draw_regions(self, questions: list[tuple[int, Region]]) -> tuple[Tensor, Tensor]:
        images, grid, content = self._numbers(questions), self.superpixels.grid, None
        if self._pool is not self.images:
            sources = [
                self._donors[image][donor - 1] if donor else image
                for image, donor in [(image, region >> grid.size) for image, region in questions]
            ]
            content = take(self._pool, to_device(np.array(sources), images.device))
        cells = grid.to_array([region & grid.whole for _, region in questions])
        keep = self.superpixels.expand(
            to_device(cells, images.device).to(self.images.dtype), images
        )
        return images, self.masker(images, keep[:, None], content)

    def _draw_masks(self, questions: list[tuple[int, Tensor]]) -> tuple[Tensor, Tensor]:
        images, keep = self._numbers(questions), torch.stack([mask for _, mask in questions])
        return images, self.masker(images, keep[:, None].to(self.images))

    def _numbers(self, questions: Sequence[tuple[int, object]]) -> Tensor:
        return to_device(np.array([image for image, _ in questions]), self.images.device)


def readings_of(values: np.ndarray | Tensor) -> list[Reading]:
    return [Reading(*row) for row in values.tolist()]


def twins_of(sources: Sequence[int], fills: Sequence[object]) -> list[list[int]]:
    """For each row, all that are the same image on the same fill."""
    groups: dict[object, list[int]] = defaultdict(list)
    for row, key in enumerate(keys := list(zip(sources, fills, strict=True))):
        groups[key].append(row)
    return [groups[key] for key in keys]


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
