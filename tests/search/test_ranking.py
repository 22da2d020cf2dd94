import random
from itertools import combinations

import numpy as np
import pytest
from functions import solve

from rex_captum.search.grid import Grid
from rex_captum.search.responsibility import blame, partition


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
    blames, ledger = solve(Grid((2, 2)), table.__getitem__, lambda j: blame(j, [1, 2, 4, 8], 15))
    assert ledger.passes <= 16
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
