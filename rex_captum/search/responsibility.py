"""RANK: causal responsibility (Definitions 1 and 2) over random partitions."""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from .grid import Grid, Region
from .judge import Judge, OutOfPasses, Search, together

Box: TypeAlias = tuple[tuple[int, int], ...]  # start and stop along each axis

# Quartering a box costs up to 14 passes and halving it 2, so only the first levels quarter.
QUARTERED_LEVELS = 1
# Refining every cause costs thousands of passes. The strongest is refined, with the runner-up in
# the first levels, and any near equals.
TWO_REFINED_LEVELS = 3
NEAR_EQUAL = 0.95
MOST_REFINED = 4
# Further down, a photo's parts give mostly noise. Only one with this share of the worth is refined.
SOFT_LEVELS, SHARP_EFFECT = 5, 0.4
# What a part counts for, beside its responsibility, if it moves the probability but not the label.
NON_CAUSE = 1.0
EVENEST_SPLIT = 1e9  # beyond this, the beta distribution's arithmetic overflows


class Blame(NamedTuple):
    """What one part of a partition does for the label."""

    responsibility: float  # Definition 2
    witness: Region  # the smallest witness, or nothing if the part is no cause
    effect: float  # the mean fall in `Rule.worth` when it is masked, over the subsets tried


def saliency_landscape(
    judge: Judge, iterations: int, split_shape: float, seed: int, levels: float
) -> Search[np.ndarray]:
    """One value a cell, with its peak at 1."""
    landscape = np.zeros(judge.grid.shape)
    with suppress(OutOfPasses):
        yield from together(
            refine(judge, landscape, split_shape, random.Random(f"{seed} rank {iteration}"), levels)
            for iteration in range(iterations)
        )
    landscape *= judge.grid.to_array([judge.live]).reshape(landscape.shape)
    return landscape / (landscape.max() or 1)


def refine(
    judge: Judge, landscape: np.ndarray, split_shape: float, rng: random.Random, levels: float
) -> Search[None]:
    """One iteration: partition, credit the parts, and go on inside those most to blame."""
    grid = judge.grid
    frontier: list[tuple[Box, Region]] = [(tuple((0, side) for side in grid.shape), judge.live)]
    level, sharp = 0, SHARP_EFFECT * judge.rule.worth(judge.ledger.whole)
    while frontier and level < levels:
        partitions = [
            {
                box: cells
                for box in partition(parent, 2 if level < QUARTERED_LEVELS else 1, split_shape, rng)
                if (cells := _region(grid, box) & judge.live)
            }
            for parent, _ in frontier
        ]
        blames = yield from together(
            blame(judge, list(parts.values()), context)
            for parts, (_, context) in zip(partitions, frontier, strict=True)
        )
        candidates = []
        for (_, context), parts, part_blames in zip(frontier, partitions, blames, strict=True):
            has_cause = any(part.responsibility for part in part_blames)
            for (box, cells), part in zip(parts.items(), part_blames, strict=True):
                value = (part.responsibility + NON_CAUSE) * part.effect
                if value > 0:
                    landscape[tuple(slice(*span) for span in box)] += value / cells.bit_count()
                is_to_blame = part.responsibility if has_cause else value > 0
                is_noise = level + 1 >= SOFT_LEVELS and part.effect <= sharp
                if is_to_blame and not is_noise and cells.bit_count() > 1:
                    candidates.append((value, rng.random(), box, context & ~part.witness))
        candidates.sort(reverse=True)
        frontier = [
            (box, context)
            for place, (value, _, box, context) in enumerate(candidates[:MOST_REFINED])
            if place < (2 if level < TWO_REFINED_LEVELS else 1)
            or value >= NEAR_EQUAL * candidates[0][0]
        ]
        level += 1


def partition(box: Box, cuts: int, split_shape: float, rng: random.Random) -> list[Box]:
    """Split a box at a beta-binomial point across each of its `cuts` longest axes."""
    parts, split_shape = [box], min(split_shape, EVENEST_SPLIT)
    for axis in sorted(range(len(box)), key=lambda axis: box[axis][0] - box[axis][1])[:cuts]:
        start, stop = box[axis]
        if stop - start > 1:
            bias = rng.betavariate(split_shape, split_shape)
            cut = start + 1 + sum([rng.random() < bias for _ in range(stop - start - 2)])
            parts = [
                (*part[:axis], span, *part[axis + 1 :])
                for part in parts
                for span in ((start, cut), (cut, stop))
            ]
    return parts


def blame(judge: Judge, parts: Sequence[Region], context: Region) -> Search[list[Blame]]:
    """Each part's responsibility while only `context` is shown, smallest witnesses first."""
    (unmasked,) = yield from judge.read(context)
    worth = {0: judge.rule.worth(unmasked)}  # by the union of the parts masked
    harmless = {0}  # SC2: masking it, or any subset of it, keeps the label
    witnesses: dict[Region, tuple[float, Region]] = {}  # each with its part's responsibility
    newest = [0]

    def subsets_harmless(masked: Region) -> bool:
        return all(masked ^ part in harmless for part in parts if part & masked)

    for size in range(len(parts)):
        # A part that has its witness is tried further only as a piece of another's.
        trials = [
            (part, witness)
            for witness in newest
            for part in parts
            if not part & witness and (part not in witnesses or subsets_harmless(part | witness))
        ]
        masked = list(dict.fromkeys([part | witness for part, witness in trials]))
        readings = yield from judge.read(*[context & ~each for each in masked])
        slack = {}
        for each, reading in zip(masked, readings, strict=True):
            worth[each], slack[each] = judge.rule.worth(reading), judge.rule.slack(reading)
        trials.sort(key=lambda trial: worth[trial[0] | trial[1]] - worth[trial[1]])
        for part, witness in trials:
            if slack[part | witness] < 0:  # SC3
                witnesses.setdefault(part, (1 / (size + 1), witness))
        if len(witnesses) == len(parts):
            break
        newest = [each for each in masked if slack[each] >= 0 and subsets_harmless(each)]
        harmless.update(newest)

    blames = []
    for part in parts:
        falls = [
            kept - worth[others | part]
            for others, kept in worth.items()
            if not others & part and others | part in worth
        ]
        blames.append(Blame(*witnesses.get(part, (0.0, 0)), sum(falls) / (len(falls) or 1)))
    return blames


def _region(grid: Grid, box: Box) -> Region:
    region = grid.whole
    for axis, span in zip(grid.axes, box, strict=True):
        region &= axis.slab(*span)
    return region
