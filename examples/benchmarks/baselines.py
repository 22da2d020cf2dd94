"""The paper's two baselines, as searches for REX(model, search=...)."""

import numpy as np

SAG_GRID = 7


def deepcover(landscape, found):
    """DeepCover's single explanation: add superpixels in ranked order until the label comes."""
    place = np.argsort(-landscape, axis=None, kind="stable").argsort().reshape(landscape.shape)
    for count in range(1, landscape.size + 1):
        verdicts = yield [place < count]
        if verdicts.passed[0]:
            found.append(place < count)
            return


def sag(landscape, found, width=15, branches=15, threshold=0.9, overlap=0):
    """SAG's beam search for sets of squares that reach `threshold` of the whole's probability.

    Explanations share at most `overlap` squares. Use a superpixel that gives a 7 x 7 grid.
    """
    by_rank = np.argsort(-landscape, axis=None, kind="stable").tolist()

    def masks(sets):
        squares = np.arange(landscape.size).reshape(landscape.shape)
        return [np.isin(squares, list(each)) for each in sets]

    def clashes(squares):
        return any(len(squares & other) > overlap for other in chosen)

    enough = threshold * (yield masks([by_rank])).probability[0]
    chosen, candidates = [], [frozenset([square]) for square in by_rank[:width]]
    while candidates:
        verdicts = yield masks(candidates)
        beam = []
        for index in np.argsort(-verdicts.probability, kind="stable"):
            if clashes(candidates[index]):
                continue
            if verdicts.probability[index] >= enough and verdicts.passed[index]:
                chosen.append(candidates[index])
                found += masks(chosen[-1:])
            else:
                beam.append(candidates[index])
        grown = {}
        for squares in [each for each in beam if not clashes(each)][:width]:
            larger = [squares | {square} for square in by_rank if square not in squares]
            grown |= dict.fromkeys([each for each in larger if not clashes(each)][:branches])
        candidates = list(grown)
