import numpy as np

from rex_captum.search.extract import extract
from rex_captum.search.grid import Grid, to_region
from rex_captum.search.rule import default_floor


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
    assert default_floor(1000, True) > floors[0]
