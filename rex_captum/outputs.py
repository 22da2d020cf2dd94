"""Turns whatever a classifier returns into logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .config import REXConfig

# Stands for log(0) and for classes switched off with -inf, so that differences stay finite.
LOWEST_LOGIT = -1e30
SMALLEST_PROBABILITY = 1e-30


def scores_of(output: Any, batch: int) -> Tensor:
    """The model's scores, as (batch, outputs)."""
    if isinstance(output, Mapping):
        if "logits" not in output:
            raise ValueError(
                f"The model returns a dict with keys {list(output)} and no 'logits', as a "
                "segmentation model or a bare backbone does. Wrap it in a function that returns "
                "one score for each class."
            )
        output = output["logits"]
    elif isinstance(output, tuple | list) and output:
        output = getattr(output, "logits", output[0])
    else:
        output = getattr(output, "logits", output)
    if isinstance(output, np.ndarray):
        output = torch.tensor(output)
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = getattr(output, "dtype", type(output).__name__)
        raise TypeError(f"The model returns {kind}. It must return float logits or probabilities.")
    shape = tuple(output.shape)
    if batch == 1 and output.ndim < 2:  # a model that ends in squeeze()
        return output.reshape(1, -1)
    if shape[:1] != (batch,):
        raise ValueError(
            f"The model returns shape {shape} for {batch} images. It must return one row for "
            "each: check that the inputs have their batch and channel dimensions."
        )
    if any(size > 1 for size in shape[2:]):
        raise ValueError(
            f"The model returns shape {shape}, like a segmentation model, but REX explains "
            "classifiers. Wrap it in a function that returns (N, classes), for example the "
            "mean over a region."
        )
    return output.reshape(batch, -1)


@dataclass(frozen=True)
class Head:
    """What a model's scores mean."""

    outputs: int
    probabilities: bool
    multilabel: bool

    @classmethod
    def of(cls, scores: Tensor, config: REXConfig) -> "Head":
        """Decide from the scores of the whole and blank images."""
        outputs, in_range = scores.shape[1], bool(((scores >= 0) & (scores <= 1)).all())
        if config.output == "probabilities" and not in_range:
            raise ValueError(
                "output='probabilities' is set, but the model returns values outside 0 to 1. "
                "Use REXConfig(output='logits')."
            )
        if config.output != "auto" or not in_range:
            return cls(outputs, config.output == "probabilities", config.multilabel)
        if outputs == 1:
            raise ValueError(
                "The model's single output lies between 0 and 1, so it could be a logit or a "
                "probability. Say which: REXConfig(output='logits') or "
                "REXConfig(output='probabilities')."
            )
        sum_to_one = bool(((scores.float().sum(1) - 1).abs() < 0.01).all())  # as bfloat16 does
        return cls(outputs, sum_to_one or config.multilabel, config.multilabel)

    @property
    def classes(self) -> int:
        """How many answers compete."""
        return 2 if self.multilabel or self.outputs == 1 else self.outputs

    def choose_targets(self, asked: list[int] | None, whole: Tensor) -> list[int]:
        """The class to explain for each image, given the scores of the whole images."""
        outputs = self.outputs
        for target in asked or []:
            if not -outputs <= target < outputs:
                fix = f"Use 0 to {outputs - 1}, or None for the predicted class."
                if outputs == 1:
                    fix = "Use 0 or None, which explain the predicted side."
                raise ValueError(
                    f"target {target} is out of range for a model with {outputs} outputs. {fix}"
                )
        if outputs == 1 and not self.multilabel:
            return (whole[:, 0] > (0.5 if self.probabilities else 0)).int().tolist()
        return whole.argmax(1).tolist() if asked is None else [each % outputs for each in asked]

    def raw(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The scores as they are, and the targets' columns."""
        return scores, targets.clamp(max=self.outputs - 1)

    def logits(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Logits in single precision or better, and the targets' columns.

        A single output, or the target of a multi-label model, becomes two classes: off and on.
        """
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if self.multilabel:
            scores, targets = scores.gather(1, targets[:, None]), torch.ones_like(targets)
        if scores.shape[1] == 1:
            off = 1 - scores if self.probabilities else torch.zeros_like(scores)
            scores = torch.cat([off, scores], 1)
        if self.probabilities:
            return scores.clamp(min=SMALLEST_PROBABILITY).log(), targets
        return scores.clamp(min=LOWEST_LOGIT), targets


def lead_and_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """The two numbers of a `Reading` for each row: (batch, 2)."""
    own = logits.gather(1, targets[:, None])
    others = logits.scatter(1, targets[:, None], -torch.inf)
    return own - torch.stack([others.amax(1), others.logsumexp(1)], 1)
