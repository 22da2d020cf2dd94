"""FLOODLIGHT (Algorithm 2): search the landscape with discs of light."""

import math
import random

import numpy as np

from ..config import REXConfig
from .drain import Find, drain
from .extract import drop_overruled, drop_slivers, join_fragments
from .grid import Grid, Region, mean_under_light
from .judge import Judge, Search, together
from .sweep import Sweep

# The paper leaves these open. The first light covers 2% of the image, the last about 30%.
FIRST_SHARE = 0.02
GROWTH = 1.4
EXPANSIONS = 5
STEPS = 4
MOST_LIGHTS = 1000


def floodlights(
    config: REXConfig, judge: Judge, landscape: np.ndarray, finds: list[Find]
) -> Search[None]:
    """Adds drained finds to `finds`, which outlives a spent budget."""

    def drained(region: Region | None) -> Search[None]:
        if region is not None and (slack := (yield from judge.ask(region))[0]) >= 0:
            finds.append(find := Find(region & judge.grid.whole, slack))
            yield from drain(judge, find, thorough=True)

    def alone(light: int) -> Search[None]:
        rng = random.Random(f"{config.seed} floodlight {light}")
        yield from drained((yield from floodlight(judge, landscape, rng)))

    if config.floodlights == "shared":
        thorough = config.wants_smallest
        yield from Sweep(judge, landscape, finds, config.max_explanations, thorough).run()
        if config.max_overlap < 1:
            yield from join_fragments(judge, finds)
        if judge.rule.sure and not thorough:
            if config.max_overlap < 1:
                yield from drop_slivers(judge, finds)
            yield from drop_overruled(judge, finds)
    # The sweep's finds are disjoint, so it cannot use an allowance for overlap.
    if config.floodlights == "independent" or config.max_overlap > 0:
        yield from together(map(alone, range(min(config.max_explanations, MOST_LIGHTS))))
        if not finds:
            yield from drained(judge.grid.whole)
    if config.max_overlap > 0:  # "A and (B or C)": is there an explanation without B?
        pieces = [judge.grid.pieces(find.region) for find in finds]
        others = dict.fromkeys(~piece for some in pieces if len(some) > 1 for piece in some)
        yield from together(map(drained, others))


def floodlight(judge: Judge, landscape: np.ndarray, rng: random.Random) -> Search[Region | None]:
    """One floodlight from a random start: expand in place, then step uphill."""
    grid = judge.grid
    centre = rng.randrange(grid.size)
    height = mean_under_light(landscape[None], radii(grid)[0])[0]
    for _ in range(STEPS):
        for radius in radii(grid):
            light = grid.disc(centre, radius)
            (slack,) = yield from judge.ask(light)
            if slack >= 0:
                return light
        nearby = grid.neighbours(centre, rng.randint(1, math.ceil(radii(grid)[-1])))
        centre = max(nearby, key=height.__getitem__, default=centre)
    return None


def radii(grid: Grid) -> list[float]:
    """A light's radius at each expansion. Its area doubles or so, in any number of dimensions."""
    return [grid.radius(FIRST_SHARE * GROWTH ** (2 * step)) for step in range(EXPANSIONS)]
