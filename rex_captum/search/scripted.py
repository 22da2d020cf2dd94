"""A user's own search, in place of the floodlights.

A search is a generator function of `(landscape, found)`. The landscape has one value for each
superpixel. The search yields bool masks of that shape, several at a time, is sent their `Verdicts`,
and appends the masks that it settles on to `found`. REX keeps only those that pass.
"""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .drain import Find
from .grid import Region, to_region
from .judge import Judge, OutOfPasses, Search


class Verdicts(NamedTuple):
    """One entry for each mask asked about."""

    passed: np.ndarray
    probability: np.ndarray


UserSearch: TypeAlias = Callable[[np.ndarray, list[np.ndarray]], Generator[Any, Verdicts, Any]]


def scripted(
    script: UserSearch, judge: Judge, landscape: np.ndarray, finds: list[Find]
) -> Search[None]:
    found: list[np.ndarray] = []
    steps = script(landscape.copy(), found)
    if not isinstance(steps, Generator):
        raise TypeError("search must be a generator function: write `verdicts = yield masks`.")
    with closing(steps), suppress(OutOfPasses, StopIteration):
        masks = next(steps)
        while True:
            regions = _regions(masks, landscape.shape)
            slacks = yield from judge.ask(*regions)
            probabilities = [each.probability for each in (yield from judge.read(*regions))]
            masks = steps.send(Verdicts(np.array(slacks) >= 0, np.array(probabilities)))
    regions = _regions(found, landscape.shape)
    with suppress(OutOfPasses):
        yield from judge.ask(*regions)
    finds += [Find(each, slack) for each in regions if (slack := judge.known_slack(each)) >= 0]


def _regions(masks: Any, shape: tuple[int, ...]) -> list[Region]:
    masks = [np.asarray(mask, bool) for mask in masks]
    if wrong := [mask.shape for mask in masks if mask.shape != shape]:
        raise ValueError(
            f"The search gave a mask of shape {wrong[0]}. It must give a list of masks, each "
            f"shaped like the landscape, {shape}."
        )
    return [to_region(mask) for mask in masks]
