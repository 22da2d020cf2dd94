import random

import pytest
from functions import Device

from rex_captum.search.grid import Grid
from rex_captum.search.judge import Judge, Ledger
from rex_captum.search.rule import Reading, Rule
from rex_captum.search.scheduler import schedule

GRID = Grid((40,))


def read(region):
    return Reading(*[random.Random(region).uniform(-1, 1)] * 2)


def run(device, width=9):
    def search(judge, rng):
        """Each round's questions depend on the answers before."""
        total = 0.0
        for _ in range(rng.randrange(6)):
            regions = [random.Random(total + k).getrandbits(40) for k in range(rng.randrange(9))]
            total += sum((yield from judge.ask(*regions)))
        return total

    ledgers = [Ledger(GRID, GRID.whole, read(1), read(0)) for _ in range(20)]
    searches = [(x, search(Judge(x, Rule(0)), random.Random(k))) for k, x in enumerate(ledgers)]
    return {
        image: (total, x.passes) for image, x, total in schedule(enumerate(searches), device, width)
    }


@pytest.mark.parametrize(("batch", "calls", "width"), [(1, 1, 1), (5, 1, 9), (7, 2, 20)])
def test_batching_changes_no_result(batch, calls, width):
    assert run(Device(read, batch, calls), width) == run(Device(read))


def test_a_second_call_starts_before_the_first_is_awaited():
    run(device := Device(read, 8, calls=2))
    assert device.events[:6] == ["start", "start", "end", "start", "end", "start"]
