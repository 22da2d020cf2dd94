"""What to measure of the model: Covert and Lee's second choice.

A behavior is any callable from logits (batch, classes) and targets (batch,) to one value for each
row, higher where the target does better.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from .engine.outputs import lead_and_odds
from .engine.target import Reader

Behavior: TypeAlias = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class _Quantity:
    """A behavior whose sign does not say whether the label is kept."""


class Output(_Quantity):
    """The model's output for the target as it is, which is what Captum's methods measure."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.gather(1, targets[:, None])[:, 0]


class Probability(_Quantity):
    """The target's probability."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Output()(logits.softmax(1), targets)


class LogOdds(_Quantity):
    """The target's log-odds, which still move where its probability has saturated."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return lead_and_odds(logits, targets)[:, 1]


@dataclass(frozen=True)
class Lead:
    """The target's lead over the best other class, in logits."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return lead_and_odds(logits, targets)[:, 0]


class Loss(_Quantity):
    """The prediction's cross-entropy, negated."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Output()(logits.log_softmax(1), targets)


class DatasetLoss(Loss):
    """`Loss` averaged over all the images given. They share one map."""


def require_verdict(behavior: Behavior, user: str) -> None:
    if isinstance(behavior, _Quantity):
        raise ValueError(
            f"{user} needs to know whether the label is kept, which {behavior!r} does not say. "
            "Use behavior.Lead(), or a callable that is positive when the label is kept."
        )


def measure(behavior: Behavior, reader: Reader, scores: Tensor, images: Tensor) -> Tensor:
    """The behavior's value for each row of scores."""
    read = reader.outputs if isinstance(behavior, Output) else reader.logits
    values = behavior(*read(scores, images))
    if not isinstance(values, Tensor) or values.shape != images.shape:
        raise ValueError(
            f"The behavior returns {getattr(values, 'shape', type(values).__name__)} for "
            f"{len(images)} rows of logits. It must return a tensor with one value a row."
        )
    if values.dtype == torch.bool:  # as a verdict, False must be negative
        return 2.0 * values - 1
    return values.to(torch.promote_types(values.dtype, torch.float32))
