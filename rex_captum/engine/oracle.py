"""The model's readings of masked images. Every method asks this."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..config import REXConfig
from ..search.grid import Region
from ..search.rule import Reading, Terms, terms_of
from ..search.scheduler import Question
from .batching import Draw, Q, Runner
from .made_up import Pattern, pixels_of
from .masking import Masker
from .superpixels import Superpixels
from .target import Ends, Reader, Target
from .tensors import NotFinite, on_host, take, to_device, to_host

# From the reader, scores and their image numbers to one value a row.
Measure: TypeAlias = Callable[[Reader, Tensor, Tensor], Tensor]
FREE_SHARE = 0.25  # a call with less of a batch keeps an accelerator waiting for the host
Blanks: TypeAlias = Literal["each", "shared", "none"]


class Choice(NamedTuple):
    fill: float | Pattern
    donors: list[Tensor]  # against which to test finds
    lucky: int  # a find is luck if it gives the target from so many of them


class Oracle:
    """Reads every image whole and blank as it is built. Its `reader` then settles the targets.

    Args:
        asked: One target for each image, all of one kind.
        verdict: What stands in for the target's lead.
        blanks: Whether to read each image's, one for all images on a fill, or none. Then the
            whole image stands in, which is enough to predict.
        sources: Equal for rows that are one image, asked about for several targets.

    Attributes:
        choices: By image, the fill that was measured for it, if any was.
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
        self.runner, self.superpixels, self.config = runner, superpixels, config
        self.images, self._asked, self._verdict = masker.images, asked, verdict
        self._sources = sources or range(len(self.images))
        self._fill_with(masker, {}, blanks == "shared")
        scores = self._end_scores([superpixels.grid.whole, 0][: 1 if blanks == "none" else 2])
        self.whole_scores, self._blank_scores = scores[0], scores[-1]

    @cached_property
    def reader(self) -> Reader:
        lineage, spatial = self.runner.model.isolated.lineage, self.superpixels.spatial
        ends = Ends(self.whole_scores, self._blank_scores, lineage, spatial)
        return type(self._asked[0]).reader(self._asked, ends, self.config)

    @cached_property
    def ends(self) -> list[tuple[Reading, Reading]]:
        """Each image's readings, whole and blank."""
        images = torch.arange(len(self.images), device=self.images.device)
        both = [self.lead_and_odds(x, images) for x in (self.whole_scores, self._blank_scores)]
        return [
            (Reading(*whole), Reading(*blank)) for whole, blank in torch.stack(both, 1).tolist()
        ]

    def terms(self, image: int) -> Terms:
        return terms_of(*self.ends[image], self.reader.contest, self.config)

    def refilled(self, choices: Mapping[int, Choice]) -> "Oracle":
        """An oracle for the same targets, in which those images have other fills."""
        images, other, rest = self.images, copy.copy(self), next(iter(choices.values()))
        fills = [choices.get(image, rest).fill for image in range(len(images))]
        pixels = {each: pixels_of(each, images.shape[1:]).to(images) for each in set(fills)}
        fill = torch.stack(torch.broadcast_tensors(*map(pixels.get, fills)))
        other._fill_with(Masker(images, fill, self.masker.seed), choices, shares_blanks=True)
        (other._blank_scores,) = other._end_scores([0])
        vars(other).pop("ends", None)
        return other

    def _fill_with(
        self, masker: Masker, choices: Mapping[int, Choice], shares_blanks: bool
    ) -> None:
        self.masker, self.choices, count = masker, choices, len(self.images)
        donors = {id(each): each for choice in choices.values() for each in choice.donors}
        rows = {key: row for row, key in enumerate(donors, count)}
        self._donors = {
            image: [rows[id(x)] for x in each.donors] for image, each in choices.items()
        }
        self._pool = torch.cat([self.images, torch.stack([*donors.values()])]) if donors else None
        fills: list[object] = [None] * count
        if masker.fill is not None and len(masker.fill) > 1:
            fills = [hash(each.tobytes()) for each in on_host(masker.fill).numpy()]
        self.twins = _twins_of(self._sources, fills)
        # A blank shows nothing of its image, so one serves all that have its fill.
        is_shared = shares_blanks and masker.fill is not None and not self.runner.model.has_rows
        self._blank_twins = _twins_of([0] * count, fills) if is_shared else self.twins
        self._most_twins = max(map(len, self.twins))
        self._shown: dict[object, tuple[Callable[[], np.ndarray], int]] = {}

    @property
    def precision(self) -> str:
        return str(self.runner.model.isolated.lineage.precision).removeprefix("torch.")

    def room(self, waiting: int, running: int) -> int:
        """A GPU gets a second call to go on with, if that is large enough to be worth one."""
        sizes = self.runner.sizes
        if running and not (self.images.is_cuda and running == 1 and 2 * waiting >= sizes.most):
            return 0
        return sizes.next_call(waiting)

    def ahead(self, questions: list[Question]) -> list[Question]:
        """An accelerator runs a few more rows for nothing, so it gets each region's donors too."""
        room = int(FREE_SHARE * self.runner.sizes.most) - len(questions)
        if self.images.is_cpu or room <= 0:
            return []
        grid, asked = self.superpixels.grid, set(questions)
        extra = dict.fromkeys(
            (image, region & grid.whole | (donor + 1) << grid.size)
            for image, region in sorted(questions, key=lambda each: each[1] <= grid.whole)
            for donor in range(len(self._donors.get(image, ())))
        )
        return [each for each in extra if each not in asked][:room]

    def submit(self, questions: list[Question]) -> Callable[[], list[Reading]]:
        if self._most_twins > 1:
            return self._submit_for_twins(questions)
        values = self._start(questions, self._draw_regions, self.lead_and_odds)
        return lambda: [Reading(*row) for row in values().tolist()]

    def _submit_for_twins(self, questions: list[Question]) -> Callable[[], list[Reading]]:
        """Each picture is shown once, and read for all the targets of its image."""
        twins, whole = self.twins, self.superpixels.grid.whole
        table = [[*each, *[each[0]] * (self._most_twins - len(each))] for each in twins]
        rows = to_device(np.array(table), self.images.device)

        def for_twins(scores: Tensor, images: Tensor) -> Tensor:
            return torch.stack([self.lead_and_odds(scores, each) for each in rows[images].T], 1)

        def reading(picture: object, question: Question) -> Reading:
            (values, row), (image, _) = self._shown[picture], question
            return Reading(*values()[row, twins[image].index(image)].tolist())

        pictures = [(twins[x][0], self._donor(x, y), y & whole) for x, y in questions]
        new = {x: y for x, y in zip(pictures, questions, strict=True) if x not in self._shown}
        values = cache(self._start(list(new.values()), self._draw_regions, for_twins))
        self._shown |= {picture: (values, row) for row, picture in enumerate(new)}
        return lambda: list(map(reading, pictures, questions))

    def read_masks(self, questions: list[tuple[int, Tensor]]) -> list[Reading]:
        """For bool masks of pixels, which need not follow the superpixels."""
        values = self._start(questions, self._draw_masks, self.lead_and_odds)()
        return [Reading(*row) for row in values.tolist()]

    def measure(self, questions: list[Question], measure: Measure) -> np.ndarray:
        return self._start(questions, self._draw_regions, partial(measure, self.reader))()

    def lead_and_odds(self, scores: Tensor, images: Tensor) -> Tensor:
        values = self.reader.read(scores, images)
        if self._verdict is not None:
            values[:, 0] = self._verdict(self.reader, scores, images)
        return values

    def _end_scores(self, regions: list[Region]) -> list[Tensor]:
        """For the whole or the blank, those of every image."""
        asked = [
            [(x[0], end) for x in (self.twins if end else self._blank_twins)] for end in regions
        ]
        questions = list(dict.fromkeys(each for some in asked for each in some))
        # Cloned, since a compiled model may reuse its output's memory.
        scores = torch.cat([x.clone() for _, x in self.runner.run(questions, self._draw_regions)])
        if (broken := (scores.isnan() | scores.isposinf()).flatten(1).any(1).cpu()).any():
            image, region = questions[int(broken.nonzero()[0])]
            raise _not_finite(image, masked=not region)
        rows = {question: row for row, question in enumerate(questions)}
        return [scores[[rows[each] for each in some]] for some in asked]

    def _start(self, questions: list, draw: Draw[Q], read: Callable) -> Callable[[], np.ndarray]:
        calls = self.runner.run(questions, draw)
        chunks = [read(scores, images) for images, scores in calls]
        arrival = to_host(torch.cat(chunks) if chunks else torch.zeros(0))

        def finish() -> np.ndarray:
            values = arrival()
            if not np.isfinite(values).all():
                first = np.argwhere(~np.isfinite(values))[0, 0]
                raise _not_finite(questions[first][0], masked=True)
            return values

        return finish

    def _donor(self, image: int, region: Region) -> int | None:
        """Its row in the pool, if the region is to be cut from one."""
        number = region >> self.superpixels.grid.size
        return self._donors[image][number - 1] if number else None

    def _draw_regions(self, questions: list[Question]) -> tuple[Tensor, Tensor]:
        images, grid, content = self._numbers(questions), self.superpixels.grid, None
        if self._pool is not None:
            sources = [self._donor(image, region) or image for image, region in questions]
            content = take(self._pool, to_device(np.array(sources), images.device))
        cells = to_device(grid.to_array([x & grid.whole for _, x in questions]), images.device)
        keep = self.superpixels.expand(cells.to(self.images.dtype), images)
        return images, self.masker(images, keep[:, None], content)

    def _draw_masks(self, questions: list[tuple[int, Tensor]]) -> tuple[Tensor, Tensor]:
        images, keep = self._numbers(questions), torch.stack([mask for _, mask in questions])
        return images, self.masker(images, keep[:, None].to(self.images))

    def _numbers(self, questions: Sequence[tuple[int, object]]) -> Tensor:
        return to_device(np.array([image for image, _ in questions]), self.images.device)


def _twins_of(sources: Sequence[int], fills: Sequence[object]) -> list[list[int]]:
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
