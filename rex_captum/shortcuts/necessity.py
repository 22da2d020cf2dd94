"""Whether labels show that a class needs a thing, as a class of defects needs its stain."""

import numpy as np
import torch
from torch import Tensor

from ..concepts import Looks
from .layers import painted_out
from .sample import Batch, lead_of
from .trials import Trial

FEWEST_IMAGES, MOST_IMAGES, FOLDS = 8, 40, 4
TELLS = 0.7  # as an AUC
NEEDED = (
    "painted out, neither the model nor a fresh probe tells the class, so it may be real evidence. "
    "Look at its picture"
)


def class_needs(trial: Trial) -> bool:
    """Its carriers lose the thing, and other classes' images the same places."""
    from sklearn.metrics import roc_auc_score  # slow to import

    sample, cue, target = trial.sample, trial.cue, trial.target
    if not (sample.has_labels and cue.may_be_evidence):
        return False
    own = trial.carriers(sample.members(target)[: 2 * MOST_IMAGES])[:MOST_IMAGES]
    others = [key for key, label in sample.classes.items() if label != target][:MOST_IMAGES]
    if min(len(own), len(others)) < FEWEST_IMAGES:
        return False
    masks = sample.stack(own, lambda batch: cue.cover(batch.images, batch.looks))
    if not masks.any() or masks.all():  # it has no place
        return False
    keys, is_own = own + others, np.arange(len(own) + len(others)) < len(own)
    rows = {key: row % len(own) for row, key in enumerate(keys)}

    def painted(batch: Batch) -> Tensor:
        return painted_out(batch.images, masks[[rows[key] for key in batch.keys]])

    leads = np.nan_to_num([lead_of(answer, target) for (answer,) in sample.answers(keys, painted)])

    if roc_auc_score(is_own, leads) >= TELLS:
        return False
    pooled = sample.stack(keys, lambda batch: _pooled(painted(batch), batch.looks))
    return _held_out_auc(pooled, is_own) < TELLS


def _pooled(images: Tensor, looks: Looks) -> Tensor:
    """Each image's features: their mean, and that of its subject or else their spread."""
    if looks.obstacle(images.shape[1:]):
        maps = looks.maps(images, is_plain=True)
        return torch.cat([maps.mean((2, 3)), maps.std((2, 3))], 1)
    features, attention = looks.by_dino(images)
    return torch.cat([features.mean(1), torch.einsum("np,npd->nd", attention, features)], 1)


def _held_out_auc(features: Tensor, is_own: np.ndarray) -> float:
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), RidgeClassifier(alpha=features.shape[1]))
    return float(
        cross_val_score(probe, features.numpy(), is_own, cv=FOLDS, scoring="roc_auc").mean()
    )
