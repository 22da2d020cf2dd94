import random

import numpy as np
import pytest
from functions import box, holds_any, solve

from rex_captum.search.grid import Grid
from rex_captum.search.judge import together
from rex_captum.search.sweep import Sweep

GRID = Grid((28, 28))
FLAT = np.ones(GRID.shape)
PATCHES = [box(GRID, *corner, side=2) for corner in [(2, 3), (4, 22), (14, 12), (23, 5)]]


def swept(slack, landscape=FLAT, most=10):
    finds = []
    _, ledger = solve(GRID, slack, lambda judge: Sweep(judge, landscape, finds, most, False).run())
    return [find.region for find in finds], ledger


@pytest.mark.parametrize("count", range(1, 5))
def test_each_patch_is_found_once_and_drained(count):
    assert sorted(swept(holds_any(*PATCHES[:count]))[0]) == sorted(PATCHES[:count])


def test_floods_go_on_while_they_meet_patches_that_add_up():
    patches = [box(GRID, top, left, side=7) for top in (0, 11, 21) for left in (0, 21)]
    found, _ = swept(lambda region: 8.0 * sum(region & each == each for each in patches) - 4)
    assert sorted(found) == sorted(patches)


@pytest.mark.parametrize("patch", PATCHES)
def test_the_landscape_says_where_to_look_first(patch):
    landscape = GRID.to_array([patch]).reshape(GRID.shape).astype(float)
    found, steered = swept(holds_any(patch), landscape, most=1)
    assert found == [patch]
    assert list(steered.readings)[2] & patch == patch


def test_evidence_too_scattered_for_a_light_is_flooded():
    apart = PATCHES[1] | PATCHES[3]
    assert swept(holds_any(apart))[0] == [apart]


def test_it_stops_looking_once_it_has_enough():
    assert swept(holds_any(*PATCHES), most=1)[1].passes < swept(holds_any(*PATCHES))[1].passes


@pytest.mark.parametrize("seed", range(10))
def test_finds_pass_and_are_disjoint(seed):
    weights = np.random.default_rng(seed).normal(0.1, 1, GRID.size)
    needed = random.Random(seed).uniform(3, 12)

    def slack(region):
        return float(GRID.to_array([region])[0] @ weights) - needed

    found, _ = swept(slack)
    assert found
    assert all(slack(region) >= 0 for region in found)
    assert sum(found).bit_count() == sum(region.bit_count() for region in found)


def test_a_search_that_joins_a_team_starts_in_the_same_round():
    team, steps = [], []

    def search(name):
        for step in range(2):
            steps.append(f"{name}{step}")
            if steps == ["a0"]:
                team.append(search("b"))
            yield
        return name

    team.append(search("a"))
    results, _ = solve(GRID, holds_any(), lambda _: together(team))
    assert (results, steps) == (["a", "b"], ["a0", "b0", "a1", "b1"])
