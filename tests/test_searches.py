"""The algorithm's parts, against Python functions in place of a model."""

import random
from itertools import combinations

import numpy as np
import pytest

from rex_captum.extract import extract
from rex_captum.grid import Grid, to_region
from rex_captum.judge import Judge
from rex_captum.responsibility import blame, partition
from rex_captum.rule import Reading, Rule, default_floor
from rex_captum.scheduler import schedule


def solve(grid, passes, search):
    def read(_, regions):
        return [Reading(*[1.0 if passes(region) else -1.0] * 2) for region in regions]

    judge = Judge(grid, grid.whole, *read(None, [grid.whole, 0]))
    judge.rule = Rule(lead=0)
    ((_, _, result),) = schedule([(judge, search(judge))], read, 1)
    return result, judge


def subsets(items):
    return [set(each) for size in range(len(items) + 1) for each in combinations(items, size)]


def by_definition(table, part):
    def keeps(masked):
        return table[15 - sum(1 << each for each in masked)]

    sizes = [
        len(witness)
        for witness in subsets(set(range(4)) - {part})  # SC1
        if all(map(keeps, subsets(witness))) and not keeps(witness | {part})  # SC2, SC3
    ]
    return 1 / (min(sizes) + 1) if sizes else 0


def responsibilities(table):
    blames, judge = solve(Grid((2, 2)), table.__getitem__, lambda j: blame(j, [1, 2, 4, 8], 15))
    assert judge.passes <= 16
    return [each.responsibility for each in blames]


def test_responsibility_is_definition_2_on_boolean_models():
    rng = random.Random(0)
    for _ in range(3000):
        bias = rng.random()
        table = [rng.random() < bias for _ in range(15)] + [True]
        assert responsibilities(table) == [by_definition(table, part) for part in range(4)]


def test_and_gives_one_and_or_gives_a_half():
    assert responsibilities([kept & 3 == 3 for kept in range(16)]) == [1, 1, 0, 0]
    assert responsibilities([kept & 3 > 0 for kept in range(16)]) == [0.5, 0.5, 0, 0]


@pytest.mark.parametrize("box", [((0, 9), (3, 5)), ((4, 5), (0, 7)), ((0, 2), (0, 2))])
def test_a_partition_tiles_its_box(box):
    for seed in range(20):
        covered = np.zeros((9, 9), int)
        for rows, columns in partition(box, 2, 1.1, random.Random(seed)):
            assert rows[0] < rows[1]
            assert columns[0] < columns[1]
            covered[slice(*rows), slice(*columns)] += 1
        covered[slice(*box[0]), slice(*box[1])] -= 1
        assert not covered.any()


def test_pieces_join_at_corners_and_not_around_the_edge():
    cells = np.array([[1, 0, 0, 1], [1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 0]], bool)
    grid = Grid((4, 4))
    assert [piece.bit_count() for piece in grid.pieces(to_region(cells))] == [2, 2, 2]
    assert (grid.to_array([to_region(cells)])[0] == cells.ravel()).all()


def test_extract_drops_the_most_overlapping_and_measures_in_pixels():
    cells = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]], bool)
    assert extract(cells, np.ones(4), 0) == [0, 2]
    assert extract(cells, np.ones(4), 0.5) == [0, 1, 2]
    assert extract(cells, np.array([1, 9, 1, 1]), 0.5) == [2, 0]
    assert extract(cells[:0], np.ones(4), 0) == []


def test_the_floor_rises_as_classes_get_fewer():
    floors = [default_floor(classes, False) for classes in (2, 5, 10, 50, 1000)]
    assert floors == sorted(set(floors), reverse=True)
    assert floors[-1] == 0
    assert default_floor(1000, True) >= 0.9
