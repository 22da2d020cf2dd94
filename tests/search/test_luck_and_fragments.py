import numpy as np
import pytest
from functions import box, holds_any, solve

from rex_captum.search.drain import Find, drain
from rex_captum.search.extract import drop_slivers, join_fragments
from rex_captum.search.grid import Grid
from rex_captum.search.landscape import learnt_landscape
from rex_captum.search.sweep import Sweep

GRID = Grid((28, 28))
LOGO = box(GRID, 4, 4, side=4)
PIECES = [box(GRID, *corner, side=1) for corner in [(4, 4), (4, 7), (7, 7)]]


def joined(slack, regions):
    def search(judge):
        slacks = yield from judge.ask(*regions)
        yield from join_fragments(judge, finds := list(map(Find, regions, slacks)))
        return [find.region for find in finds]

    return solve(GRID, slack, search)[0]


def test_fragments_of_one_thing_become_one_piece_that_passes():
    far = box(GRID, 20, 20, side=1)
    alone, union = joined(lambda region: bool(region & (LOGO | far)), [*PIECES, far])
    assert alone == far
    assert union & sum(PIECES) == sum(PIECES)
    assert union & LOGO == union
    assert len(GRID.pieces(union)) == 1


def test_close_things_with_nothing_between_stay_apart():
    assert joined(holds_any(*PIECES), PIECES) == PIECES


def test_where_the_union_fails_the_best_fragment_stands():
    def slack(region):
        return -1.0 if not 0 < (region & LOGO).bit_count() < 7 else 1.0 + bool(region & PIECES[1])

    assert joined(slack, PIECES) == [PIECES[1]]


@pytest.mark.parametrize(
    ("giving", "lucky", "verdict"), [(0, 1, False), (1, 1, True), (3, 4, False), (4, 4, True)]
)
def test_luck_takes_so_many_donors(giving, lucky, verdict):
    def slack(region):
        return region >> GRID.size > 6 - giving

    assert (
        solve(GRID, slack, lambda judge: judge.is_luck(LOGO), donors=6, lucky=lucky)[0] == verdict
    )


def test_a_drain_stops_before_it_becomes_luck():
    def slack(region):  # anything passes, and on donors whatever is small
        return bool(region) and (region <= GRID.whole or region.bit_count() < 100)

    find = Find(GRID.whole, 1.0)
    solve(GRID, slack, lambda judge: drain(judge, find, False), donors=4)
    assert 99 <= find.region.bit_count() < 130


@pytest.mark.parametrize("donor", range(1, 4))
def test_a_drain_backs_out_where_a_donor_that_was_not_watching_gives_the_class(donor):
    def slack(region):
        number, cells = divmod(region, 1 << GRID.size)
        if not number:
            return bool(cells)
        return 1.0 if number == donor and cells.bit_count() < 100 else -number / 2

    find = Find(GRID.whole, 1.0)
    solve(GRID, slack, lambda judge: drain(judge, find, False), donors=6)
    assert 100 <= find.region.bit_count() < GRID.size / 2


@pytest.mark.parametrize("has_own", [False, True])
def test_a_find_that_rests_on_a_sliver_of_a_smaller_one_goes(has_own):
    speck, strip = box(GRID, 4, 4, side=3), box(GRID, 4, 7, side=8)
    evidence = LOGO | (box(GRID, 8, 12, side=2) if has_own else 0)
    finds = [Find(speck, 1.0), Find(strip, 1.0)]

    def search(judge):
        yield from judge.ask(speck, strip)
        yield from drop_slivers(judge, finds)

    solve(GRID, lambda region: bool(region & evidence), search)
    assert [find.region for find in finds] == [speck, strip][: 1 + has_own]


def test_the_landscape_peaks_on_what_the_search_found_and_costs_nothing():
    patches, finds = [box(GRID, 3, 20, side=2), box(GRID, 19, 6, side=2)], []
    misleading = np.zeros(GRID.shape)
    misleading[14:, 14:] = 1
    _, ledger = solve(
        GRID, holds_any(*patches), lambda j: Sweep(j, misleading, finds, 9, False).run()
    )
    landscape = learnt_landscape(ledger, [find.region for find in finds]).ravel()
    assert (landscape.min(), landscape.max()) == pytest.approx((0, 1), abs=0.01)
    for cells in GRID.to_array(patches):
        assert landscape[cells].min() > max(0.8, 3 * landscape.mean())
    assert len(np.unique(landscape.round(3))) > 100  # no boxes
