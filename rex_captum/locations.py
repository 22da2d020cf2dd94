"""Where explanations lie: the pure functions under the metrics."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

BINS = 64  # 8 x 8 for an image


def diversity(masks: Tensor) -> float:
    """RMS distance of the masks' centres from their mean, over half the diagonal."""
    if len(masks) < 2:
        return 0.0
    centres = torch.stack([mask.nonzero().double().mean(0) for mask in masks])
    half_diagonal = torch.tensor(masks.shape[1:]).double().norm() / 2
    return float((centres - centres.mean(0)).square().sum(1).mean().sqrt() / half_diagonal)


@torch.autocast("cpu", enabled=False)  # a metric may be updated inside a mixed-precision step
def location_map(masks: Tensor) -> Tensor:
    """The share of one image's explanations in each of 64 bins. Every mask weighs the same."""
    shares = masks.float()
    for length in masks.shape[1:]:
        shares = shares.movedim(1, -1) @ _pixels_in_bins(length, masks.ndim - 1)
    shares = shares.flatten(1)
    return (shares / shares.sum(1, keepdim=True)).mean(0)


def bins_as_picture(shares: Tensor, dimensions: int) -> np.ndarray:
    """A location map in 2D. A signal's bins are a strip, and a volume's layers lie side by side."""
    if dimensions == 3:
        return torch.hstack(list(shares.view(4, 4, 4))).numpy()
    return (shares.view(8, 8) if dimensions == 2 else shares.repeat(16, 1)).numpy()


def hotspot_region(locations: Tensor, spatial: Sequence[int]) -> Tensor:
    """The pixels of a mean map's peak bin, and of those beside it that stand out as well."""
    shares = (locations / locations.sum()).view([round(BINS ** (1 / len(spatial)))] * len(spatial))
    peak = torch.unravel_index(shares.argmax(), shares.shape)
    around = tuple(slice(max(int(place) - 1, 0), int(place) + 2) for place in peak)
    region = torch.zeros_like(shares)
    region[around] = (shares[around] >= max(float(shares.max()) / 8, 3 / BINS)).float()
    region[peak] = 1
    for length in spatial:
        region = region.movedim(0, -1) @ _pixels_in_bins(length, len(spatial)).T
    return region > 0


def _pixels_in_bins(length: int, dimensions: int) -> Tensor:
    """How much of each pixel along an axis lies in each bin, so that no size is binned unevenly."""
    edges = torch.linspace(0, length, round(BINS ** (1 / dimensions)) + 1, dtype=torch.float32)
    return (edges - torch.arange(length)[:, None]).clamp(0, 1).diff()
