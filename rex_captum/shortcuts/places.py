"""Places: one spot that a class's explanations share, whatever is in it."""

from collections.abc import Iterator, Sequence

import torch

from ..locations import hotspot_region, location_map
from ..results import ExplanationSet
from .cues import Place

FEWEST_SETS = 3
LEAST_HOTSPOT = 0.25
LARGEST_SHARE = 0.1
MOST_PIECES = 8


def places_of(sets: Sequence[ExplanationSet]) -> Iterator[Place]:
    """The hotspot of one class's sets. The model has not been asked about it yet."""
    explained = [each for each in sets if len(each)]
    if len(explained) < FEWEST_SETS:
        return
    maps = torch.stack([location_map(each.masks) for each in explained])
    shares = maps.mean(0)
    if shares.max() < LEAST_HOTSPOT or (maps[:, shares.argmax()] > 0).float().mean() < 0.75:
        return
    region = hotspot_region(shares, explained[0].responsibility.shape)
    (top, left), (bottom, right) = (each.tolist() for each in region.nonzero().aminmax(dim=0))
    box = (..., slice(top, bottom + 1), slice(left, right + 1))
    images = torch.stack([each.image.float() for each in explained[:MOST_PIECES]])
    if region[box].numel() <= LARGEST_SHARE * region.numel():
        across = images.roll([length // 2 for length in region.shape], (2, 3))
        corners = torch.tensor([left, top, right + 1, bottom + 1])
        yield Place(corners, images[box].clone(), across[box].clone())
