"""Shows the model discs of other content on flat fills, for `fills` to choose by."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from . import made_up
from .batching import is_out_of_memory
from .made_up import Scale
from .oracle import Oracle

DISCS = 8


class Picture(NamedTuple):
    """A disc of some content on a fill. Either alone is the whole content, or the blank."""

    content: int | None
    fill: float | None
    half: int | None = None  # shows that half of the content, and not a disc


class Probe:
    """Keeps the model's scores, so that all targets share the passes.

    Contents are numbered: first the reference images, then the made-up ones. The image being
    explained at row k is ~k.
    """

    def __init__(self, oracle: Oracle, reference: Tensor | None, scale: Scale) -> None:
        self.oracle, self.scale = oracle, scale
        self.reference = oracle.images[:0] if reference is None else reference
        self._contents = dict(enumerate(self.reference))
        self._scores: dict[Picture, Tensor] = {}

    def scores(self, image: int, pictures: Sequence[Picture]) -> Tensor:
        new = [each for each in pictures if each not in self._scores]
        try:
            rows = self._run(image, new)
        except Exception as error:
            # Some models refuse content like none that they know. That fill is then no good.
            if is_out_of_memory(error) or not self._fails(image, new):
                raise
            rows = [torch.full_like(self.oracle.whole_scores[0], torch.nan)] * len(new)
        self._scores.update(zip(new, rows, strict=True))
        return torch.stack([self._scores[each] for each in pictures])

    def _run(self, image: int, pictures: list[Picture]) -> list[Tensor]:
        def draw(some: list[Picture]) -> tuple[Tensor, Tensor]:
            batch = torch.stack(list(map(self._drawn, some)))
            return torch.full((len(some),), image, device=batch.device), batch

        return [
            row for _, scores in self.oracle.runner.run(pictures, draw) for row in scores.clone()
        ]

    def _fails(self, image: int, pictures: list[Picture]) -> bool:
        with suppress(Exception):
            self._run(image, pictures)
            return False
        return True

    def content(self, number: int) -> Tensor:
        if number < 0:
            return self.oracle.images[~number]
        if number not in self._contents:
            like = self.oracle.images[0]
            made = made_up.pictures(DISCS, tuple(like.shape), self.oracle.masker.seed)
            standard = made[number - len(self.reference)].to(like)
            self._contents[number] = self.scale.centre + self.scale.unit * standard
        return self._contents[number]

    def _drawn(self, picture: Picture) -> Tensor:
        like = self.oracle.images[0]
        if picture.content is None:
            return torch.full_like(like, picture.fill or 0)
        content = self.content(picture.content)
        if picture.fill is None:
            return content
        if picture.half is not None:
            halved = content.clone()
            halved.tensor_split(2, -1)[1 - picture.half].fill_(picture.fill)
            return halved
        return torch.where(self._discs[picture.content % DISCS], content, picture.fill)

    @cached_property
    def _discs(self) -> Tensor:
        images = self.oracle.images
        discs = made_up.discs(DISCS, tuple(images.shape[2:]), self.oracle.masker.seed)
        return discs.to(images.device)
