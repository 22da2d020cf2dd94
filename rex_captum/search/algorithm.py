"""Algorithm 1 for one image: rank, floodlight, drain, extract."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ..config import REXConfig
from .drain import Find, drain, minimise
from .extract import extract, without_fragments
from .floodlight import floodlights
from .grid import Region
from .judge import Judge, Ledger, OutOfPasses, Search, together
from .landscape import learnt_landscape, weighted_by_need
from .responsibility import saliency_landscape
from .rule import Status, Terms
from .scripted import UserSearch, scripted

ITERATIONS_TO_EXPLAIN = 1
ITERATIONS_TO_ATTRIBUTE = 9
MOST_ITERATIONS = 10_000
LEVELS_TO_STEER = 2  # the search learns the detail for fewer passes
WORTH_MENDING = 1.5  # by how many logits an earlier explanation may fail


class Outcome(NamedTuple):
    regions: list[Region]
    landscape: np.ndarray
    status: Status


def attribute(ledger: Ledger, terms: Terms, config: REXConfig) -> Search[np.ndarray]:
    """The saliency landscape alone."""
    ranking = yield from _rank(ledger, terms, config, ITERATIONS_TO_ATTRIBUTE, 1, math.inf)
    return weighted_by_need(ledger, ranking) if config.iterations is None else ranking


def explain(
    judge: Judge,
    terms: Terms,
    config: REXConfig,
    areas: np.ndarray,
    given: np.ndarray | None,
    script: UserSearch | None,
    earlier: Sequence[Region],
) -> Search[Outcome]:
    """Different explanations, smallest first. `areas` counts the pixels of each cell."""
    ledger, status, landscape = judge.ledger, terms.status, given
    searches = status in (Status.EXPLAINED, Status.EXPLAINED_DESPITE_BLANK)
    if landscape is None:  # a map is no use without passes left to search it
        # No flood makes up for a coarse map where the whole image does not pass.
        steers = searches and config.iterations is None and ledger.whole.lead >= 0
        levels = LEVELS_TO_STEER if steers else math.inf
        landscape = yield from _rank(ledger, terms, config, ITERATIONS_TO_EXPLAIN, 0.5, levels)
    if not searches:
        return Outcome([], landscape, status)

    aiming = judge if script else replace(judge, rule=terms.aim)
    search = partial(scripted, script) if script else partial(floodlights, config)
    finds: list[Find] = []
    with suppress(OutOfPasses):
        yield from resume(aiming, earlier, finds)
        yield from search(aiming, landscape, finds)
        if config.minimal:
            yield from together(minimise(aiming, find) for find in finds)
    regions = list(dict.fromkeys(find.region & judge.live for find in finds))
    if ledger.ran_out and not script:
        regions = [each for each in regions if each != judge.live] or _smallest_seen(judge)
    if config.floodlights == "shared" and config.max_overlap < 1 and not script:
        regions = without_fragments(judge.grid, regions)
    status = Status.OUT_OF_PASSES if ledger.ran_out else status if regions else Status.NOT_FOUND
    kept = extract(judge.grid.to_array(regions), areas, config.max_overlap)
    regions = [regions[row] for row in kept[: config.max_explanations]]
    if given is None:
        landscape = learnt_landscape(ledger, regions)
    return Outcome(regions, landscape, status)


def resume(judge: Judge, earlier: Sequence[Region], finds: list[Find]) -> Search[None]:
    """Adds those of an earlier model's explanations that still pass, or do once grown."""
    slacks = yield from judge.ask(*earlier)
    taken = reduce(or_, earlier, 0)
    tried = [
        region | judge.grid.grow(region) & ~taken if -WORTH_MENDING < slack < 0 else region
        for region, slack in zip(earlier, slacks, strict=True)
    ]
    slacks = yield from judge.ask(*tried)
    passed = [Find(x, slack) for x, slack in zip(tried, slacks, strict=True) if slack >= 0]
    lucky = yield from together(judge.is_luck(each.region) for each in passed)
    for find, is_luck in zip(passed, lucky, strict=True):
        if not (is_luck or any(find.region & each.region for each in finds)):
            finds.append(find)
    yield from together(drain(judge, each, False) for each in finds)


def _smallest_seen(judge: Judge) -> list[Region]:
    seen = judge.ledger.own_readings()
    passed = [region for region in seen if region != judge.live and judge.known_slack(region) >= 0]
    return sorted(passed, key=int.bit_count)[:1]


def _rank(
    ledger: Ledger, terms: Terms, config: REXConfig, iterations: int, share: float, levels: float
) -> Search[np.ndarray]:
    if (iterations := config.iterations or iterations) > MOST_ITERATIONS:
        raise ValueError(
            f"iterations={iterations:,} is over the limit of {MOST_ITERATIONS:,}. "
            "A few dozen are enough for a map."
        )
    judge = Judge(ledger, terms.for_ranking, share * (config.max_passes or math.inf))
    return saliency_landscape(judge, iterations, config.split_shape, config.seed, levels)
