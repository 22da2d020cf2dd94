"""What to measure of the model: Covert and Lee's second choice.

A behavior is any callable from logits (batch, classes) and targets (batch,) to one value for each
row, higher where the target does better.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from torch import Tensor

from .outputs import lead_and_odds

Behavior: TypeAlias = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class _BuiltIn:
    is_verdict: ClassVar[bool] = False  # positive exactly when the label is kept
    is_raw: ClassVar[bool] = False  # given the model's outputs as they are, not logits
    is_over_dataset: ClassVar[bool] = False  # averaged over all images, under the same mask


class Output(_BuiltIn):
    """The model's output for the target as it is, which is what Captum's methods measure."""

    is_raw = True

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.gather(1, targets[:, None])[:, 0]


class Probability(_BuiltIn):
    """The target's probability."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Output()(logits.softmax(1), targets)


class LogOdds(_BuiltIn):
    """The target's log-odds, which still move where its probability has saturated."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return lead_and_odds(logits, targets)[:, 1]


class Lead(_BuiltIn):
    """The target's lead over the best other class, in logits."""

    is_verdict = True

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return lead_and_odds(logits, targets)[:, 0]


class Loss(_BuiltIn):
    """The prediction's cross-entropy, negated."""

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return Output()(logits.log_softmax(1), targets)


class DatasetLoss(Loss):
    """`Loss` averaged over all the images given. They share one map."""

    is_over_dataset = True


def require_verdict(behavior: Behavior, user: str) -> None:
    if not getattr(behavior, "is_verdict", True):
        raise ValueError(
            f"{user} needs to know whether the label is kept, which {behavior!r} does not say. "
            "Use behavior.Lead(), or a callable that is positive when the label is kept."
        )
