"""The searches of one call of `REX.explain`, and the sets that they give."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..engine.fills import Fills
from ..engine.made_up import Pattern
from ..engine.oracle import Oracle
from ..engine.tensors import on_host
from ..removal import BY_NAME, Removal
from ..results import ExplanationSet, Sets
from ..search import algorithm
from ..search.grid import to_region
from ..search.judge import Judge, Ledger, Search
from ..search.rule import Status
from ..version import VERSION
from .call import Call, search_all

LARGE_AREA = 0.5
MOST_FILLS = 3  # for one image


class Searches:
    """`maps` stand in for the ranking, if there are any."""

    def __init__(
        self, oracle: Oracle, call: Call, script: Any, maps: Tensor | None, origin: dict[str, Any]
    ) -> None:
        self._oracle, self._call, self._script = oracle, call, script
        self._maps, self._origin, self._allowance = maps, origin, call.allowance or math.inf
        # Copied once, since a copy for each image would wait for the device each time.
        self._images = on_host(oracle.images)

    def run(self, fills: Fills | None, spent: int) -> Sets:
        """An image that its fill leaves without a small explanation is tried on others."""
        sets = self._sets(self._oracle, dict.fromkeys(range(len(self._images)), spent))
        for attempt in range(2, MOST_FILLS + 1) if fills else ():
            poor = [x for x in sets if _is_poor(sets[x]) and sets[x].passes < self._allowance]
            if not (fills and (refilled := fills.further(self._oracle, poor))):
                break
            # The whole and the blank image count once.
            spent_so_far = {image: sets[image].passes - 2 for image in refilled.choices}
            for image, again in self._sets(refilled, spent_so_far).items():
                if _is_better(again, sets[image]):
                    sets[image] = replace(again, origin=again.origin | {"fills_tried": attempt})
                else:
                    sets[image] = replace(sets[image], passes=again.passes)
        return Sets(sets[image] for image in range(len(sets)))

    def _start(self, oracle: Oracle, image: int, ledger: Ledger) -> Search[algorithm.Outcome]:
        config, terms, to_cells = oracle.config, oracle.terms(image), oracle.superpixels.to_cells
        _, donors, lucky = oracle.choices.get(image, (0, (), 1))
        limit = config.max_passes or math.inf
        judge = Judge(ledger, terms.rule, limit, len(donors), lucky, self._allowance)
        given = None if self._maps is None else to_cells(self._maps[image].numpy(), image)
        before, earlier = self._call.earlier[image], []
        if before is not None and before.goal == oracle.reader.targets[image]:
            earlier = [to_region(to_cells(x.numpy(), image) > 0.5) for x in before.masks.cpu()]
        areas = oracle.superpixels.areas(image)
        return algorithm.explain(judge, terms, config, areas, given, self._script, earlier)

    def _sets(self, oracle: Oracle, spent: Mapping[int, int]) -> dict[int, ExplanationSet]:
        superpixels, fill, sets = oracle.superpixels, oracle.masker.fill, {}
        fill = None if fill is None else on_host(fill).expand(len(self._images), *fill.shape[1:])
        results = search_all(oracle, partial(self._start, oracle), self._call.show_progress, spent)
        for image, ledger, (regions, landscape, status) in results:
            masks = superpixels.to_pixels(superpixels.grid.to_array(regions), image)
            heat = superpixels.to_pixels(landscape.astype("f4").ravel(), image)
            confidences = [ledger.readings[region].confidence for region in regions]
            own, origin = _seen(oracle, image, masks) if fill is None else fill[image, None], {}
            if (choice := oracle.choices.get(image)) and isinstance(choice.fill, Pattern):
                origin = {"pattern": list(choice.fill)}
            elif choice:
                own = own[(slice(1),) * own.ndim]
            sets[image] = ExplanationSet(
                masks=masks,
                confidences=torch.tensor(confidences, dtype=torch.float32),
                responsibility=heat if self._maps is None else _own(self._maps[image]),
                target=oracle.reader.targets[image].index,
                goal=oracle.reader.targets[image],
                confidence=ledger.whole.confidence,
                status=status,
                passes=ledger.passes,
                config=oracle.config,
                image=_own(self._images[image]),
                fill=_own(own),
                precision=oracle.precision,
                origin=self._origin | origin,
            )
        return sets


def provenance(removal: Removal | None, measured: bool, ranking: Any) -> dict[str, Any]:
    """Names the parts that made a set, for its `origin`."""
    names = [name for name, each in BY_NAME.items() if each == removal]
    if removal is None:
        names = ["measured" if measured else "baselines"]
    if ranking is None:
        ranking = "responsibility"
    elif not isinstance(ranking, str):
        ranking = _describe(ranking) if callable(ranking) else "a given map"
    return {
        "removal": names[0] if names else _describe(removal),
        "ranking": ranking,
        "version": VERSION,
    }


def _describe(part: Any) -> str:
    """With a part's numbers, but none of its images, paths or addresses."""
    name = getattr(part, "__name__", type(part).__name__)
    if not is_dataclass(part):
        return name
    values = {each.name: getattr(part, each.name) for each in fields(part)}
    return f"{name}({', '.join(f'{k}={v}' for k, v in values.items() if isinstance(v, Real))})"


def _smallest(each: ExplanationSet) -> float:
    return float(each.areas[0]) if len(each) else 1.0


def _is_better(again: ExplanationSet, before: ExplanationSet) -> bool:
    """A second fill is harder to read and compare, so it must gain much."""
    return _smallest(again) < LARGE_AREA or (again.is_explained and not before.is_explained)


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
