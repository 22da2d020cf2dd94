"""Shows the model discs of other content on fills, for `fills` to choose by."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..search.judge import Search, together
from .batching import is_out_of_memory
from .made_up import Filling, Pattern, discs, middle_disc, pixels_of
from .oracle import Oracle
from .tensors import to_device

T = TypeVar("T")
DISCS = 8
BROKEN_LEAD = 1000.0  # a fill that breaks the model is no good


class Middle(NamedTuple):
    """The middle of an image that is being explained."""

    image: int


class Picture(NamedTuple):
    """A disc of some content on a fill. Either alone is the whole content, or the blank."""

    content: int | Pattern | Middle | None  # a number is that of a reference image
    fill: Filling | None


class Probe:
    """All images share its model calls, and all targets its passes."""

    def __init__(self, oracle: Oracle, reference: Tensor | None) -> None:
        self.oracle, self._like = oracle, oracle.images[0]
        self._discs = discs(DISCS, self._like.shape[1:], oracle.masker.seed).to(self._like.device)
        self._middle = middle_disc(self._like.shape[1:]).to(self._like.device)
        self.reference = oracle.images[:0] if reference is None else reference
        self._contents: dict[int | Pattern, Tensor] = dict(enumerate(self.reference))
        # With other arguments of its own, each image has a model of its own.
        has_rows = oracle.runner.model.has_rows
        self._owners = [each[0] * has_rows for each in oracle.twins]
        keys = list(zip(self._owners, oracle.reader.targets, strict=True))
        firsts = {key: row for row, key in reversed(list(enumerate(keys)))}
        self._readers = [firsts[key] for key in keys]
        self._scores: dict[tuple[int, Picture], Tensor] = {}
        self._values: dict[tuple[int, Picture], np.ndarray] = {}
        self._asked: dict[tuple[tuple[int, Picture], ...], None] = {}

    def run(self, searches: Iterable[Search[T]]) -> list[T]:
        team = together(searches)
        try:
            while True:
                next(team)
                self._answer()
        except StopIteration as finished:
            return finished.value

    def read(self, image: int, pictures: Sequence[Picture]) -> Search[np.ndarray]:
        """A row for each: the lead of the image's target, and then all the logits."""
        keys = [(self._readers[image], each) for each in pictures]
        if new := tuple(each for each in keys if each not in self._values):
            self._asked[new] = None
            yield
        return np.stack([self._values[each] for each in keys])

    def _answer(self) -> None:
        groups, self._asked = list(self._asked), {}
        asked = list(dict.fromkeys(each for group in groups for each in group))
        self._show(asked, groups)
        scores = torch.stack([self._scores[self._owners[row], each] for row, each in asked])
        rows = to_device(np.array([row for row, _ in asked]), scores.device)
        leads = self.oracle.lead_and_odds(scores, rows)[:, :1].nan_to_num(BROKEN_LEAD)
        logits, _ = self.oracle.reader.logits(scores, rows)
        logits = logits.log_softmax(1).clamp(min=-50)  # a class that is switched off has no say
        self._values.update(zip(asked, torch.cat([leads, logits], 1).cpu().numpy(), strict=True))

    def _show(self, asked: Sequence[tuple[int, Picture]], groups: Sequence[Sequence] = ()) -> None:
        def draw(some: list[tuple[int, Picture]]) -> tuple[Tensor, Tensor]:
            batch = torch.stack([self._drawn(each) for _, each in some])
            return to_device(np.array([row for row, _ in some]), batch.device), batch

        keys = dict.fromkeys((self._owners[row], each) for row, each in asked)
        new = [each for each in keys if each not in self._scores]
        try:
            rows = [x for _, scores in self.oracle.runner.run(new, draw) for x in scores.clone()]
            self._scores.update(zip(new, rows, strict=True))
        except Exception as error:
            # Some models refuse content like none that they know. That fill is then no good.
            if is_out_of_memory(error):
                raise
            for group in groups:
                self._show(group)
            broken = torch.full_like(self.oracle.whole_scores[0], torch.nan)
            self._scores = dict.fromkeys(new, broken) | self._scores

    def content(self, name: int | Pattern) -> Tensor:
        """Always the same tensor for one name."""
        if isinstance(name, Pattern) and name not in self._contents:
            self._contents[name] = name.pixels(self._like.shape).to(self._like)
        return self._contents[name]

    def _drawn(self, picture: Picture) -> Tensor:
        (content, fill), like = picture, self._like
        if fill is None:
            return self.content(content)  # type: ignore[arg-type]
        if content is None:  # most patterns are shown only once, and are not kept
            return pixels_of(fill, like.shape).to(like).expand_as(like)
        blank: Any = self.content(fill) if isinstance(fill, Pattern) else fill
        if isinstance(content, Middle):
            return self.oracle.images[content.image].where(self._middle, blank)
        disc = self._discs[(content.seed if isinstance(content, Pattern) else content) % DISCS]
        return self.content(content).where(disc, blank)
