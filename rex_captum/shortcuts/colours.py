"""Colours: a cast or a brightness that goes with a class."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from .cues import Colour
from .patches import in_wide_space
from .store import Store

# The class's images must lie this far along the cast, in standard deviations of the others.
LEAST_DISTANCE = 0.5
CLEAR_DISTANCE = 3.0
LEAST_CLEAR_SHARE = 0.3


def colours_of(store: Store, target: int, tones: Mapping[int, Tensor]) -> Iterator[Colour]:
    """The class's cast, if it has one. The model has not been asked about it yet."""
    own = torch.stack([tones[key] for key in store.members[target]])
    others = torch.stack([tones[key] for key in store.others(target)])
    usual, means = others.mean(1), own.mean(1)
    spread = torch.atleast_2d(usual.T.cov())
    spread += (1e-4 * spread.trace() + 1e-12) * torch.eye(len(spread))
    direction = torch.linalg.solve(spread, means.mean(0) - usual.mean(0))
    middle = (usual @ direction).median()
    deviation = 1.48 * (usual @ direction - middle).abs().median() + 1e-12
    distances = (means @ direction - middle) / deviation
    # Where only some of the class carry it, they stand clear of the rest.
    is_clear = (distances > CLEAR_DISTANCE).float().mean() >= LEAST_CLEAR_SHARE
    carriers = distances > CLEAR_DISTANCE if is_clear else torch.ones(len(own), dtype=torch.bool)
    distance = float(distances[carriers].median())
    shifts = own[carriers].median(0).values - others.median(0).values
    brightness = shifts.mean(1, keepdim=True)
    shift = _common(brightness) + _common(shifts - brightness)
    if distance >= LEAST_DISTANCE and shift.any():
        threshold = distance / 2
        if is_clear:
            both = torch.cat([distances, (usual @ direction - middle) / deviation])
            threshold = in_wide_space([0, *both[(both > 0) & (both < distance)].tolist(), distance])
        yield Colour(shift, direction, middle + threshold * deviation)


def _common(shifts: Tensor) -> Tensor:
    """A cast moves shadows and lights alike. A large, bright object moves only some of them."""
    return shifts.amin(0).clamp(min=0) + shifts.amax(0).clamp(max=0)
