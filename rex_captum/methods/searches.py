"""The searches of one call of `REX.explain`, and the sets that they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.fills import Filled, Fills
from ..engine.made_up import Pattern
from ..engine.oracle import Oracle
from ..engine.tensors import on_host
from ..results import ExplanationSet
from ..search import algorithm
from ..search.grid import to_region
from ..search.judge import NO_DONORS, Donors, Ledger
from ..search.rounds import Search
from ..search.rule import Status, Terms
from ..search.strategy import Strategy
from ..targets import Target
from .call import search_all

LARGE_AREA = 0.5


class Earlier(Protocol):
    """What is taken from an earlier set."""

    @property
    def goal(self) -> Target: ...
    @property
    def masks(self) -> Tensor: ...


@dataclass(frozen=True)
class Searches:
    """`maps` stand in for the ranking, if there are any."""

    config: REXConfig
    strategy: Strategy
    terms: Callable[[Oracle, int], Terms]
    maps: Tensor | None
    earlier: Sequence[Earlier | None]
    origin: dict[str, Any]
    show_progress: bool
    allowance: float

    def run(self, filled: Filled, fills: Fills | None, spent: int) -> list[ExplanationSet]:
        """An image that its fill leaves without a small explanation is tried on another."""
        sets = self._sets(filled, dict.fromkeys(range(len(filled.oracle.images)), spent))
        poor = [x for x, each in sets.items() if _is_poor(each) and each.passes < self.allowance]
        if fills is not None and (second := fills.on_patterns(filled, poor)):
            # The whole and the blank image count once.
            again = self._sets(second, {image: sets[image].passes - 2 for image in second.choices})
            for image, each in again.items():
                is_better = _smallest(each) < LARGE_AREA  # which the first was not
                sets[image] = each if is_better else replace(sets[image], passes=each.passes)
        return [sets[image] for image in range(len(sets))]

    def _sets(self, filled: Filled, spent: Mapping[int, int]) -> dict[int, ExplanationSet]:
        (oracle, choices), maps = filled, self.maps
        superpixels, targets = oracle.superpixels, oracle.reader.targets

        def start(image: int, ledger: Ledger) -> Search[algorithm.Outcome]:
            given = None if maps is None else superpixels.to_cells(maps[image].numpy(), image)
            choice, before = choices.get(image), self.earlier[image]
            donors = Donors(len(choice.donors), choice.lucky) if choice else NO_DONORS
            regions = []
            if before is not None and before.goal == targets[image]:
                cells = [superpixels.to_cells(each.numpy(), image) for each in before.masks.cpu()]
                regions = [to_region(each > 0.5) for each in cells]
            terms, areas = self.terms(oracle, image), superpixels.areas(image)
            return algorithm.explain(
                ledger,
                terms,
                areas,
                given,
                self.config,
                self.strategy,
                donors,
                regions,
                self.allowance,
            )

        # Copied once, since a copy for each image would wait for the device each time.
        images, fill = on_host(oracle.images), oracle.masker.fill
        fill = None if fill is None else on_host(fill).expand(len(images), *fill.shape[1:])
        sets = {}
        for image, ledger, outcome in search_all(oracle, start, self.show_progress, spent):
            masks = superpixels.to_pixels(superpixels.grid.to_array(outcome.regions), image)
            landscape = superpixels.to_pixels(outcome.landscape.astype("f4").ravel(), image)
            confidences = [ledger.readings[region].confidence for region in outcome.regions]
            own, origin = _seen(oracle, image, masks) if fill is None else fill[image, None], {}
            if image in choices and isinstance(pattern := choices[image].fill, Pattern):
                origin = {"pattern": list(pattern)}
            elif image in choices:
                own = own[(slice(1),) * own.ndim]
            sets[image] = ExplanationSet(
                masks=masks,
                confidences=torch.tensor(confidences, dtype=torch.float32),
                responsibility=landscape if maps is None else _own(maps[image]),
                target=targets[image].index,
                goal=targets[image],
                confidence=ledger.whole.confidence,
                status=outcome.status,
                passes=ledger.passes,
                config=self.config,
                image=_own(images[image]),
                fill=_own(own),
                precision=oracle.precision,
                origin=self.origin | origin,
            )
        return sets


def _smallest(each: ExplanationSet) -> float:
    return float(each.areas[0]) if len(each) else 1.0


def _is_poor(each: ExplanationSet) -> bool:
    was_searched = each.status not in (Status.NOT_PREDICTED, Status.OUT_OF_PASSES)
    return was_searched and _smallest(each) >= LARGE_AREA


def _seen(oracle: Oracle, image: int, masks: Tensor) -> Tensor:
    """What the model saw, where the removal depends on the mask."""
    if not len(masks):
        return on_host(oracle.images[:0])
    rows = torch.full((len(masks),), image, device=oracle.images.device)
    return on_host(oracle.masker(rows, masks[:, None].to(oracle.images)))


def _own(view: Tensor) -> Tensor:
    """A view would keep its whole batch alive, and carry it into every pickle."""
    return view.clone(memory_format=torch.contiguous_format)
