import random
from functools import partial

import pytest
from functions import box, holds_any, solve

from rex_captum.search.drain import Find, drain, minimise
from rex_captum.search.grid import Grid, cells_of

GRID = Grid((20, 20))
usual_drain = partial(drain, thorough=False)


def drained(slack, search=usual_drain, grid=GRID):
    find = Find(grid.whole, float(slack(grid.whole)))
    _, ledger = solve(grid, slack, lambda judge: search(judge, find))
    return find, ledger


@pytest.mark.parametrize("shape", [(60,), (20, 20), (9, 9, 9)])
@pytest.mark.parametrize("seed", range(4))
def test_the_whole_image_drains_to_the_one_patch(shape, seed):
    grid, rng = Grid(shape), random.Random(seed)
    patch = box(grid, *[rng.randrange(side - 2) for side in shape], side=3)
    find, ledger = drained(holds_any(patch), grid=grid)
    assert find.region == patch
    assert ledger.passes < 120


def test_the_space_between_two_needed_patches_is_cut_out():
    both = box(GRID, 1, 1, side=2) | box(GRID, 16, 15, side=3)
    assert drained(holds_any(both))[0].region == both


@pytest.mark.parametrize("seed", range(20))
def test_it_ends_on_a_region_that_passed_even_if_passing_is_erratic(seed):
    def slack(region):
        return 1.0 if region == GRID.whole else random.Random(region + seed).uniform(-1, 1)

    find, _ = drained(slack)
    assert find.slack == slack(find.region) >= 0


def test_some_slack_is_left_unspent():
    grid = Grid((100,))
    find, _ = drained(lambda region: (region.bit_count() - 20) / 20, grid=grid)
    assert 20 < find.region.bit_count() < 45


def test_minimise_leaves_only_cells_that_are_needed():
    grid = Grid((6, 6))
    needed = sum(random.Random(0).sample(list(cells_of(grid.whole)), 7))
    assert drained(holds_any(needed), minimise, grid)[0].region == needed
