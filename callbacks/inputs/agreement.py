"""Whether REX gets the answer that the validation step got."""

import torch
from torch import Tensor

from .classifier import Answer, ModelInput
from .recording import size_of

# As a share of the scores' size. Batches of another size round differently.
TOLERANCE, HALF_TOLERANCE = 0.01, 0.1
FORWARD_FN_FIX = (
    "Pass forward_fn=lambda module, images, *args, **kwargs: ..., which takes the batch's images, "
    "prepares them as the validation step does and returns the logits."
)


class Mismatch(ValueError):
    def __init__(self, wrong: int, total: int) -> None:
        super().__init__(
            f"REX would explain other predictions than the validation step got, on {wrong} of "
            f"{total} images. The step must prepare the images or call the model in another way, "
            f"or the model must change between the step and the end of the run. {FORWARD_FN_FIX}"
        )


def agrees(given: ModelInput, ours: Answer) -> bool:
    tolerance, scores = HALF_TOLERANCE if ours.is_half else TOLERANCE, ours.scores.float()
    answers = [each for each in given.answers if each.shape == scores.shape]
    if given.is_exact:  # one image's own score may lie near 0, where rounding is no smaller
        return all(torch.allclose(scores, x, tolerance, tolerance * given.scale) for x in answers)
    return not answers or any(_same_prediction(scores, each, tolerance) for each in answers)


def _same_prediction(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    """Either may be logits or probabilities. A near-tie agrees with both of its sides."""
    if len(ours) == 1:
        return bool(_sides(float(ours), tolerance) & _sides(float(theirs), tolerance))
    tops = [each >= each.max() - tolerance * size_of(each) for each in (ours, theirs)]
    return bool(tops[0][theirs.argmax()] or (tops[1][ours.argmax()] and not tops[1].all()))


def _sides(score: float, tolerance: float) -> set[bool]:
    thresholds = (0, 0.5) if 0 <= score <= 1 else (0,)
    return {score + error > each for each in thresholds for error in (-tolerance, tolerance)}
