"""Finds a photo's subject with DINOv2, in two ways. Only where they agree is there one."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, pad

from ..concepts import Looks
from ..concepts.dino import CELLS

# The probe learns from the patches with the most attention, against edge patches with little.
MOST_ATTENDED, LEAST_ATTENDED = 0.88, 0.5
RIDGE = 0.3
ALIKE = 0.25  # the cosine above which the cut joins two patches
LEAST_AGREEMENT = 0.6  # as an IoU
MOST_EDGE = 0.2  # what covers more of the edge is one of many, as in a bed of flowers


def subject_masks(pixels: Tensor, looks: Looks, is_strict: bool = True) -> list[Tensor | None]:
    """For pixels from 0 to 1, a bool mask. If `is_strict`, one that is in doubt is None."""
    features, attention = looks.by_dino(pixels)
    probed, cut = _probed(features, attention), _cut(features, attention)
    agreement = ((probed > 0) & cut).sum(1) / ((probed > 0) | cut).sum(1)
    coarse = probed.view(-1, 1, CELLS, CELLS)
    coarse = coarse.lerp(avg_pool2d(coarse, 3, 1, 1, count_include_pad=False), 0.6)  # drops specks
    masks = interpolate(coarse, pixels.shape[2:], mode="bilinear")[:, 0] > 0
    on_edge = (probed[:, _edge()] > 0).float().mean(1)
    is_clear = (agreement > LEAST_AGREEMENT) & (on_edge < MOST_EDGE)
    return [x if clear or not is_strict else None for x, clear in zip(masks, is_clear, strict=True)]


def _edge() -> Tensor:
    return pad(torch.zeros(CELLS - 2, CELLS - 2), [1] * 4, value=1).flatten().bool()


def _probed(features: Tensor, attention: Tensor) -> Tensor:
    rank = attention.argsort(1).argsort(1) / (attention.shape[1] - 1)
    labels = (rank > MOST_ATTENDED).float() - ((rank < LEAST_ATTENDED) & _edge()).float()
    known, likeness = labels.abs(), features @ features.mT + 1
    ridge = torch.diag_embed(RIDGE * known.sum(1, keepdim=True).expand_as(known))
    weights = torch.linalg.solve(likeness * known[:, None] * known[..., None] + ridge, labels)
    return (likeness @ weights[..., None])[..., 0]


def _cut(features: Tensor, attention: Tensor) -> Tensor:
    """The side of the normalised cut that gets more attention."""
    units = normalize(features, dim=2)
    joined = (units @ units.mT > ALIKE).float() + 1e-5
    scale = joined.sum(2).rsqrt()
    vector = torch.linalg.eigh(joined * scale[:, None] * scale[..., None])[1][..., -2] * scale
    side = vector > vector.mean(1, keepdim=True)
    on_side, on_rest = ((attention * x).sum(1) / x.sum(1) for x in (side, ~side))
    return side ^ (on_side < on_rest)[:, None]
