"""Finds a cue in any image, having learnt it from images that are known to have it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..concepts import Looks
from ..engine import resized
from . import grain
from .novelty import cells_in

# Of each patch, by DINOv2 or by colour and texture, or of the whole image's grain.
Features: TypeAlias = Literal["dino", "plain", "grain"]
MOST_NEGATIVES = 4000
REGULARISATION = {"dino": 0.01, "plain": 0.01, "grain": 0.03}  # scikit-learn's C
# A carrier's score lies this far along the way from the plain images' to the known carriers'.
LEVEL = 0.4
RIM = 0.35  # a cue's place reaches down to this share of the way from the usual score to its peak


def feature_maps(images: Tensor, kind: Features, looks: Looks, remembers: bool = True) -> Tensor:
    """(N, D, rows, columns), on the CPU. The grain has one cell."""
    if kind == "grain":
        return grain.statistics(images).cpu()[..., None, None]
    return looks.maps(images, kind == "plain", remembers)


def local_features(looks: Looks, shape: Sequence[int]) -> Features:
    return "plain" if looks.obstacle(shape) else "dino"


class Detector(NamedTuple):
    """A linear probe on each cell's features. A carrier has a cell that scores `level`."""

    features: Features
    weights: Tensor
    level: float

    @classmethod
    def learnt(
        cls, features: Features, changed: Tensor, where: Tensor, plain: Tensor, level: float = LEVEL
    ) -> "Detector":
        """From the feature maps of images with the cue and without it.

        Args:
            where: How much of the cue each pixel of the changed images has, (N, H, W). Their other
                cells count against it, so that the probe learns the cue and not the photos.
        """
        rows, columns = changed.shape[2:]
        inside = cells_in(where, (rows, columns))
        untouched = adaptive_avg_pool2d(where.float(), (rows, columns)) == 0
        cells, others = changed.movedim(1, 3), plain.movedim(1, 3).flatten(0, 2)
        negatives = torch.cat([cells[untouched], others])
        weights = probe(cells[inside], _some_of(negatives), REGULARISATION[features])
        if rows * columns > 1:
            # A region holds some ground beside the cue, and a few negatives are much like it.
            scores = (cells @ weights).where(inside, torch.nan)
            surest = scores >= scores.flatten(1).nanmedian(1).values[:, None, None]
            hardest = negatives[
                (negatives @ weights).argsort(descending=True)[: MOST_NEGATIVES // 4]
            ]
            negatives = torch.cat([hardest, _some_of(negatives)])
            weights = probe(cells[surest], negatives, REGULARISATION[features])
        with_it, without = (cls(features, weights, 0).peaks(maps) for maps in (changed, plain))
        return cls(features, weights, float(without.median().lerp(with_it.median(), level)))

    def scores(self, maps: Tensor) -> Tensor:
        return torch.einsum("ndhw,d->nhw", maps, self.weights)

    def peaks(self, maps: Tensor) -> Tensor:
        return self.scores(maps).amax((1, 2))

    def places(self, images: Tensor, looks: Looks) -> Tensor:
        """Where each image has the cue, if it does: bool (N, H, W), on the CPU."""
        scores = self.scores(feature_maps(images, self.features, looks))
        peaks, usual = scores.amax((1, 2)), scores.flatten(1).quantile(0.25, dim=1)
        masks = torch.zeros(len(images), *images.shape[2:], dtype=torch.bool)
        if self.features == "grain":
            return masks | (peaks > self.level)[:, None, None]
        for row in (peaks > self.level).nonzero()[:, 0]:
            smooth = resized(scores[row], images.shape[2:])
            rim = min(float(usual[row].lerp(peaks[row], RIM)), self.level)
            seeds = smooth >= min(self.level, float(smooth.max()))
            grown = ndimage.binary_propagation(seeds.numpy(), mask=(seeds | (smooth > rim)).numpy())
            masks[row] = torch.from_numpy(grown)
        return masks


def probe(positives: Tensor, negatives: Tensor, regularisation: float) -> Tensor:
    """The weights of a logistic regression on standardised features, for the raw ones."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    rows = torch.cat([positives, negatives]).float()
    unit = rows.std(0).clamp(min=1e-3)
    model = LogisticRegression(C=regularisation, class_weight="balanced", tol=1e-3, max_iter=500)
    model.fit(((rows - rows.mean(0)) / unit).numpy(), np.arange(len(rows)) < len(positives))
    return torch.from_numpy(model.coef_[0]).float() / unit


def _some_of(rows: Tensor) -> Tensor:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    return rows[order[:MOST_NEGATIVES]]
