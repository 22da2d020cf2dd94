"""Clusters regions by their look. It knows nothing of models or classes."""

from itertools import combinations

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

# A patch's features know the whole photo. Without this share of the photo's mean they tell parts.
CONTEXT = 0.4
MOST_GROUPS = 8
REGIONS_IN_A_FIRST_GROUP = 4  # on average, at least
FEWEST_IN_GROUP = 3  # images
NEIGHBOURS = 3
# Two groups merge if they are this alike, as a share of how alike each is in itself. Those that
# occur in the same images are more likely two things, and need up to `TOGETHER` more.
ALIKE, TOGETHER = 0.55, 0.3
LEAST_BETWEEN = 0.25  # or two loose groups would pass for alike
# A member's mean cosine with the members in other images: in itself, and over the group's mean.
LEAST_TYPICALITY, NEARLY_AS_TYPICAL = 0.35, 0.8


def descriptors(features: Tensor, masks: Tensor) -> Tensor:
    """A unit vector for each of an image's masks, from its features (D, rows, columns)."""
    rows, columns = features.shape[1:]
    patches, usual = features.flatten(1).T, features.mean((1, 2))
    # A region is known by what stands out in it, rather than by the ground around that.
    salience = (patches - usual).norm(dim=1) + 1e-6
    weights = adaptive_avg_pool2d(masks.float(), (rows, columns)).flatten(1) * salience
    return normalize(normalize(weights, p=1, dim=1) @ patches - CONTEXT * usual, dim=1)


def groups_of(vectors: Tensor, images: np.ndarray, tells_parts: bool = True) -> list[list[int]]:
    """The rows of each group, most typical first. The group in most `images` comes first.

    Only likeness between different images counts, since one image's regions share their light,
    their lens and their context. Where the features cannot tell a thing's parts, two groups in
    the same images are no likelier to be two things.
    """
    if len(set(images)) < FEWEST_IN_GROUP:
        return []
    across = np.where(images[:, None] == images, np.nan, (vectors @ vectors.T).double().numpy())
    groups = [rows for rows in _split(vectors, images) if len(set(images[rows])) > 1]
    groups = _merged(groups, across, images, TOGETHER if tells_parts else 0.0)
    if not groups:
        return []
    typicality = np.stack([np.nanmean(across[:, rows], 1) for rows in groups], 1)
    cohesion = np.array([_likeness(across, rows, rows) for rows in groups])
    nearest = (typicality / np.sqrt(cohesion)).argmax(1)
    kept = []
    for number, column in enumerate(typicality.T):
        least = max(LEAST_TYPICALITY, NEARLY_AS_TYPICAL * cohesion[number])
        rows = np.flatnonzero((nearest == number) & (column > least))
        if len(set(images[rows])) >= FEWEST_IN_GROUP:
            kept.append(rows[np.argsort(-column[rows], kind="stable")].tolist())
    return sorted(kept, key=lambda rows: -len(set(images[rows])))


def _split(vectors: Tensor, images: np.ndarray) -> list[np.ndarray]:
    """Ward's clusters, too many if anything. Centring shows what differs within the class."""
    centred = normalize(vectors.double() - vectors.double().mean(0), dim=1)
    cosines, same = centred @ centred.T, torch.from_numpy(images[:, None] == images)
    nearest = cosines.masked_fill(same, -1).topk(NEIGHBOURS).values.mean(1)
    cosines = cosines.where(~same, cosines.minimum(nearest[:, None].minimum(nearest)))
    distances = squareform((1 - cosines).clamp(min=0).sqrt().numpy(), checks=False)
    count = min(MOST_GROUPS, max(len(images) // REGIONS_IN_A_FIRST_GROUP, 1))
    labels = fcluster(linkage(distances, "ward"), count, "maxclust")
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _merged(
    groups: list[np.ndarray], across: np.ndarray, images: np.ndarray, together: float
) -> list[np.ndarray]:
    def kinship(pair: tuple[int, int]) -> float:
        first, second = groups[pair[0]], groups[pair[1]]
        if (between := _likeness(across, first, second)) < LEAST_BETWEEN:
            return 0.0
        within = _likeness(across, first, first) * _likeness(across, second, second)
        some, others = set(images[first]), set(images[second])
        overlap = len(some & others) / min(len(some), len(others))
        return between / within**0.5 - together * overlap

    while len(groups) > 1:
        first, second = closest = max(combinations(range(len(groups)), 2), key=kinship)
        if kinship(closest) < ALIKE:
            break
        rest = [rows for number, rows in enumerate(groups) if number not in closest]
        groups = [*rest, np.concatenate([groups[first], groups[second]])]
    return groups


def _likeness(across: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The mean cosine, kept above 0 so that it can divide."""
    return max(float(np.nanmean(across[np.ix_(first, second)])), 1e-3)
