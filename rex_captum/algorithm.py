"""Algorithm 1 for one image: rank, floodlight, drain, extract."""

import math
import random
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .config import REXConfig
from .drain import Find, drain, minimise
from .extract import extract, without_fragments
from .floodlight import floodlight
from .grid import Region
from .judge import Judge, OutOfPasses, Search, together
from .responsibility import rank
from .results import Status
from .rule import Rule, default_floor, keeps_label, keeps_probability
from .sweep import Sweep
from .user_search import UserSearch, run_user_search

ITERATIONS_TO_EXPLAIN = 1
ITERATIONS_TO_ATTRIBUTE = 12


class Outcome(NamedTuple):
    regions: list[Region]
    landscape: np.ndarray
    status: Status


def attribute(judge: Judge, classes: int, config: REXConfig) -> Search[np.ndarray]:
    """The saliency landscape alone."""
    _choose_rule(judge, classes, config)
    judge.limit = config.max_passes or math.inf
    iterations = config.iterations or ITERATIONS_TO_ATTRIBUTE
    return (yield from rank(judge, iterations, config.split_shape, config.seed))


def explain(
    judge: Judge,
    classes: int,
    areas: np.ndarray,
    landscape: np.ndarray | None,
    config: REXConfig,
    search: UserSearch | None = None,
) -> Search[Outcome]:
    """Different explanations, smallest first. `areas` counts the pixels of each cell."""
    status, rule = _choose_rule(judge, classes, config)
    budget = config.max_passes or math.inf
    if landscape is None:
        judge.limit = budget / 2  # a map is no use without passes left to search it
        iterations = config.iterations or ITERATIONS_TO_EXPLAIN
        landscape = yield from rank(judge, iterations, config.split_shape, config.seed)
    if status not in (Status.EXPLAINED, Status.EXPLAINED_DESPITE_BLANK):
        return Outcome([], landscape, status)

    judge.limit, judge.rule = budget, replace(rule, contrastive=config.contrastive)
    finds: list[Find] = []
    with suppress(OutOfPasses):
        if search is None:
            yield from _search(judge, landscape, finds, config)
        else:
            yield from run_user_search(search, judge, landscape, finds)
        if config.minimal:
            yield from together(minimise(judge, find) for find in finds)
    regions = list(dict.fromkeys(find.region & judge.live for find in finds))
    if judge.ran_out:
        status = Status.OUT_OF_PASSES
        if search is None:
            drained = [region for region in regions if region != judge.live]
            regions = drained or _smallest_seen(judge)
    elif not regions:
        status = Status.NOT_FOUND
    if search is None and config.floodlights == "shared" and config.max_overlap < 1:
        regions = without_fragments(judge.grid, regions)
    kept = extract(judge.grid.to_array(regions), areas, config.max_overlap)
    return Outcome([regions[row] for row in kept[: config.max_explanations]], landscape, status)


def _search(
    judge: Judge, landscape: np.ndarray, finds: list[Find], config: REXConfig
) -> Search[None]:
    if config.floodlights == "shared":
        yield from Sweep(judge, landscape, finds, config.max_explanations).run()
    # The sweep's finds are disjoint, so it cannot use an allowance for overlap.
    if config.floodlights == "independent" or config.max_overlap > 0:
        yield from together(
            _floodlight_and_drain(judge, landscape, finds, f"{config.seed} floodlight {light}")
            for light in range(config.max_explanations)
        )
        if not finds:
            yield from _drain_from(judge, judge.grid.whole, finds)
    if config.max_overlap > 0:  # "A and (B or C)": is there an explanation without B?
        split = [pieces for find in finds if len(pieces := judge.grid.pieces(find.region)) > 1]
        others = dict.fromkeys(~piece for pieces in split for piece in pieces)
        yield from together(_drain_from(judge, region, finds) for region in others)


def _floodlight_and_drain(
    judge: Judge, landscape: np.ndarray, finds: list[Find], seed: str
) -> Search[None]:
    if find := (yield from floodlight(judge, landscape, random.Random(seed))):
        finds.append(find)
        yield from drain(judge, find)


def _drain_from(judge: Judge, region: Region, finds: list[Find]) -> Search[None]:
    (slack,) = yield from judge.ask(region)
    if slack >= 0:
        finds.append(find := Find(region & judge.grid.whole, slack))
        yield from drain(judge, find)


def _smallest_seen(judge: Judge) -> list[Region]:
    passed = [r for r in judge.readings if r != judge.live and judge.known_slack(r) >= 0]
    return sorted(passed, key=int.bit_count)[:1]


def _choose_rule(judge: Judge, classes: int, config: REXConfig) -> tuple[Status, Rule]:
    """What the whole and the blank image allow, and the rule for explanations.

    The judge is left with the rule for ranking, which the whole image always passes.
    """
    whole, blank = judge.whole, judge.blank
    blank_gives_class = blank.lead >= 0
    floor = config.confidence_floor
    if floor is None:
        floor = default_floor(classes, blank_gives_class)
    rule = keeps_label(whole, blank, floor, config.margin)
    if whole.lead < 0:
        status = Status.NOT_PREDICTED
    elif not blank_gives_class:
        status = Status.EXPLAINED
    elif whole.probability - blank.probability < 1e-6 or rule.slack(blank) >= 0:
        status = Status.BLANK_SUFFICES
    else:
        status = Status.EXPLAINED_DESPITE_BLANK
    has_label = status is not Status.BLANK_SUFFICES and rule.slack(whole) >= 0
    judge.rule = rule if has_label else keeps_probability(whole, blank)
    return status, rule
