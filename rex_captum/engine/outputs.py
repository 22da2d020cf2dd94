"""Turns whatever a classifier returns into logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..config import REXConfig
from .detections import is_detections
from .trace import Lineage

# Stands for log(0) and for classes switched off with -inf, so that differences stay finite.
LOWEST_LOGIT = -1e30
SMALLEST_PROBABILITY = 1e-30
Task = Literal["scores", "boxes", "maps"]  # what a model gives


class NotAClassifier(ValueError):
    """The model returns detections, or a map of scores."""

    def __init__(self, message: str, task: Task = "maps") -> None:
        super().__init__(message)
        self.task = task


def scores_of(output: Any, batch: int) -> Tensor:
    """The model's scores, as (batch, outputs)."""
    if is_detections(output):
        raise NotAClassifier(
            "The model returns detections. Explain them with explain_detections, or name one with "
            "target=targets.Box(box, label).",
            "boxes",
        )
    output = _main_tensor(output, batch)
    shape = tuple(output.shape)
    if batch == 1 and output.ndim < 2:  # a model that ends in squeeze()
        return output.reshape(1, -1)
    if shape[:1] != (batch,):
        raise ValueError(
            f"The model returns shape {shape} for {batch} images. It must return one row for "
            "each: check that the inputs have their batch and channel dimensions. For a model "
            "that was traced on one image, set REXConfig(batch_size=1)."
        )
    if any(size > 1 for size in shape[2:]):
        raise NotAClassifier(
            f"The model returns shape {shape}, like a segmentation model. Say what to explain of "
            "it: target=targets.Region(mask, label). Wrap it in a function that returns "
            "(N, classes) to explain it as a classifier."
        )
    return output.reshape(batch, -1)


def maps_of(output: Any, shape: Sequence[int]) -> Tensor:
    """A segmentation model's scores, as (batch, outputs, *spatial) at its own resolution."""
    maps = _main_tensor(output, shape[0])
    maps = maps[:, None] if maps.ndim == len(shape) - 1 else maps
    if maps.ndim != len(shape) or len(maps) != shape[0]:
        raise ValueError(
            f"The model returns shape {tuple(maps.shape)} for inputs of shape {tuple(shape)}. "
            "A region needs a map of scores for each image: (N, classes, H, W), of any size."
        )
    return maps


def _main_tensor(output: Any, batch: int) -> Tensor:
    if isinstance(output, Mapping):
        if not (keys := [key for key in ("logits", "out") if key in output]):
            raise ValueError(
                f"The model returns a dict with keys {list(output)} and no 'logits', as a "
                "bare backbone does. Wrap it in a function that returns one score for each class."
            )
        output = output[keys[0]]
    elif isinstance(output, tuple | list) and output:
        loss_leads = len(output) > 1 and isinstance(output[0], Tensor) and output[0].ndim == 0
        loss_leads = loss_leads and getattr(output[1], "shape", ())[:1] == (batch,)
        output = getattr(output, "logits", output[loss_leads])
    else:
        output = getattr(output, "logits", output)
    if isinstance(output, np.ndarray):
        output = torch.tensor(output)
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = getattr(output, "dtype", type(output).__name__)
        raise TypeError(f"The model returns {kind}. It must return float logits or probabilities.")
    return output


@dataclass(frozen=True)
class Head:
    """What a model's scores mean."""

    outputs: int
    probabilities: bool
    multilabel: bool

    @classmethod
    def of(cls, scores: Tensor, lineage: Lineage, config: REXConfig, multilabel: bool) -> "Head":
        """Decide from the scores of the whole and blank images, and from how they were made."""
        _refuse_features(lineage, config)
        outputs, in_range = scores.shape[1], bool(((scores >= 0) & (scores <= 1)).all())
        if config.output == "probabilities" and not in_range:
            raise ValueError(
                "output='probabilities' is set, but the model returns values outside 0 to 1. "
                "Use REXConfig(output='logits')."
            )
        if config.output != "auto" or not in_range:
            return cls(outputs, config.output == "probabilities", multilabel)
        sums_to_one = outputs > 1 and bool(((scores.float().sum(1) - 1).abs() < 0.01).all())
        # Logits may happen to be small, as when untrained. The tolerance is for bfloat16.
        if sums_to_one or not lineage.may_be_squashed:
            return cls(outputs, sums_to_one, multilabel)
        if outputs == 1:
            raise ValueError(
                "The model's single output lies between 0 and 1, so it could be a logit or a "
                "probability. Say which: REXConfig(output='logits') or "
                "REXConfig(output='probabilities')."
            )
        if not multilabel:
            raise ValueError(
                "The model's outputs lie between 0 and 1 but do not sum to 1, as sigmoids do. "
                "If each is a label of its own, set REXConfig(multilabel=True). If the classes "
                "compete, set output='probabilities', or output='logits' if that is what they are."
            )
        return cls(outputs, True, multilabel)

    def logits(self, scores: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the answers that each row's class competes with, and its column among them."""
        scores = widened(scores)
        if self.multilabel:
            scores, indices = scores.gather(1, indices[:, None]), torch.ones_like(indices)
        if scores.shape[1] == 1:  # off and on
            off = 1 - scores if self.probabilities else torch.zeros_like(scores)
            scores = torch.cat([off, scores], 1)
        if self.probabilities:
            return scores.clamp(min=SMALLEST_PROBABILITY).log(), indices
        return scores.clamp(min=LOWEST_LOGIT), indices


def _refuse_features(lineage: Lineage, config: REXConfig) -> None:
    if lineage.features_come_first:
        raise ValueError(
            "The model returns several tensors, and the first looks like features, not logits. "
            "Wrap it in a function that picks the logits, such as lambda x: model(x)[1]."
        )
    if lineage.lacks_head and config.output == "auto":
        raise ValueError(
            "The model has no classifier, as with timm's num_classes=0, so it returns features. "
            "Explain it together with its head. If these are logits after all, set "
            "REXConfig(output='logits')."
        )


def widened(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def lead_and_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """The two numbers of a `Reading` for each row: (batch, 2)."""
    own = logits.gather(1, targets[:, None])
    others = logits.scatter(1, targets[:, None], -torch.inf)
    return own - torch.stack([others.amax(1), others.logsumexp(1)], 1)
