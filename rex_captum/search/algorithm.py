"""Algorithm 1 for one image: rank, floodlight, drain, extract."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..config import REXConfig
from .drain import Find, minimise
from .extract import extract
from .grid import Region
from .judge import NO_DONORS, Donors, Judge, Ledger, OutOfPasses
from .landscape import learnt_landscape, weighted_by_need
from .responsibility import saliency_landscape
from .resume import resume
from .rounds import Search, together
from .rule import Rule, Status, Terms
from .strategy import Strategy

ITERATIONS_TO_EXPLAIN = 1
ITERATIONS_TO_ATTRIBUTE = 9
MOST_ITERATIONS = 10_000
LEVELS_TO_STEER = 2  # the search learns the detail for fewer passes


class Outcome(NamedTuple):
    regions: list[Region]
    landscape: np.ndarray
    status: Status


def attribute(ledger: Ledger, terms: Terms, config: REXConfig) -> Search[np.ndarray]:
    """The saliency landscape alone."""
    ranking = yield from _rank(ledger, terms.for_ranking, config, ITERATIONS_TO_ATTRIBUTE, share=1)
    return weighted_by_need(ledger, ranking) if config.iterations is None else ranking


def explain(
    ledger: Ledger,
    terms: Terms,
    areas: np.ndarray,
    landscape: np.ndarray | None,
    config: REXConfig,
    strategy: Strategy,
    donors: Donors = NO_DONORS,
    earlier: Sequence[Region] = (),
    allowance: float = math.inf,
) -> Search[Outcome]:
    """Different explanations, smallest first. `areas` counts the pixels of each cell."""
    status, given = terms.status, landscape is not None
    searches = status in (Status.EXPLAINED, Status.EXPLAINED_DESPITE_BLANK)
    if landscape is None:  # a map is no use without passes left to search it
        # No flood makes up for a coarse map where the whole image does not pass.
        steers = searches and config.iterations is None and ledger.whole.lead >= 0
        levels = LEVELS_TO_STEER if steers else math.inf
        ranking = _rank(ledger, terms.for_ranking, config, ITERATIONS_TO_EXPLAIN, 0.5, levels)
        landscape = yield from ranking
    if not searches:
        return Outcome([], landscape, status)

    judge = Judge(ledger, strategy.rule(terms), config.max_passes or math.inf, donors, allowance)
    finds: list[Find] = []
    with suppress(OutOfPasses):
        yield from resume(judge, earlier, finds)
        yield from strategy.search(judge, landscape, finds)
        if config.minimal:
            yield from together(minimise(judge, find) for find in finds)
    regions = strategy.settle(
        replace(judge, rule=terms.rule), list(dict.fromkeys(f.region & judge.live for f in finds))
    )
    if ledger.ran_out:
        status = Status.OUT_OF_PASSES
    elif not regions:
        status = Status.NOT_FOUND
    kept = extract(judge.grid.to_array(regions), areas, config.max_overlap)
    regions = [regions[row] for row in kept[: config.max_explanations]]
    return Outcome(
        regions, landscape if given else learnt_landscape(ledger, landscape, regions), status
    )


def _rank(
    ledger: Ledger,
    rule: Rule,
    config: REXConfig,
    iterations: int,
    share: float,
    levels: float = math.inf,
) -> Search[np.ndarray]:
    if (config.iterations or 0) > MOST_ITERATIONS:
        raise ValueError(
            f"iterations={config.iterations:,} is over the limit of {MOST_ITERATIONS:,}. "
            "A few dozen are enough for a map."
        )
    judge = Judge(ledger, rule, share * (config.max_passes or math.inf))
    return saliency_landscape(
        judge, config.iterations or iterations, config.split_shape, config.seed, levels
    )
