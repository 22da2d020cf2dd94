import random

import numpy as np
import pytest
from functions import box, holds_any, solve

from rex_captum.search.floodlight import EXPANSIONS, STEPS, floodlight, radii
from rex_captum.search.grid import Grid

GRID = Grid((28, 28))
PATCH = box(GRID, 20, 4, side=2)
HILL = -np.hypot(*(np.indices(GRID.shape) - np.array([20.5, 4.5])[:, None, None])) + 40


def shine(slack, landscape, seed):
    return solve(GRID, slack, lambda judge: floodlight(judge, landscape, random.Random(seed)))


@pytest.mark.parametrize("seed", range(5))
def test_a_light_widens_only_until_it_passes(seed):
    find, ledger = shine(lambda region: region.bit_count() >= 30, HILL, seed)
    *failed, last = list(ledger.readings)[2:]
    assert last == find
    assert all(light.bit_count() < 30 and light & last == light for light in failed)


def test_lights_climb_the_landscape():
    def found(landscape):
        finds = [shine(holds_any(PATCH), landscape, seed)[0] for seed in range(60)]
        assert all(find & PATCH == PATCH for find in finds if find)
        return sum(find is not None for find in finds)

    assert found(HILL) > 2 * found(HILL[::-1, ::-1])


def test_it_gives_up_after_its_steps():
    find, ledger = shine(holds_any(GRID.whole), HILL, 0)
    assert find is None
    assert EXPANSIONS < ledger.passes - 2 <= STEPS * EXPANSIONS


@pytest.mark.parametrize("shape", [(784,), (28, 28), (12, 12, 12)])
def test_lights_double_in_area_in_any_number_of_dimensions(shape):
    grid = Grid(shape)
    shares = [grid.disc(grid.middle, radius).bit_count() / grid.size for radius in radii(grid)]
    assert shares == pytest.approx([0.025, 0.05, 0.09, 0.17, 0.32], rel=0.35)


def test_a_ring_wraps_its_middle_and_not_its_neighbour():
    ring = box(GRID, 4, 4, side=6) ^ (middle := box(GRID, 6, 6, side=2))
    assert GRID.wraps(ring, middle)
    assert not GRID.wraps(ring, box(GRID, 6, 10, side=2))
