"""What the callback and the command both ask of REX about many images."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.detections import detections_of, is_detections
from ..engine.outputs import NotAClassifier, Task, maps_of, scores_of
from ..engine.tensors import resized
from ..results import ExplanationSet, Verification
from ..targets import Box, Target, Versus
from ..targets.classes import Numbered
from .call import Call, open_oracle
from .rex import REX

T = TypeVar("T")
R = TypeVar("R")
# From the numbers of some images, and the targets of each, to the sets of each.
Explain = Callable[[Sequence[int], list[list[Target]]], Sequence[Sequence[ExplanationSet]]]
DONORS = 2


class MaskTrial(NamedTuple):
    """Masks to verify on an image. `owner` numbers the set, whose other arguments it gets."""

    owner: int
    image: Tensor
    masks: Tensor
    target: Target
    fill: Tensor


def digest_of(output: Any, shape: Sequence[int]) -> Tensor:
    """A row of numbers an image: its scores, its surest box's, or the mean of each of its maps."""
    if is_detections(output):
        return Box.steady(detections_of(output, shape))
    try:
        return scores_of(output, shape[0])
    except NotAClassifier:
        return maps_of(output, shape).flatten(2).float().mean(2)


class _Digest(Numbered):
    scores = staticmethod(digest_of)


class Answers(NamedTuple):
    """Each image's `digest_of` on the CPU, a set's precision, and what the model gives."""

    scores: Tensor
    precision: str
    task: Task


def answers_of(
    model: Callable[..., Any], config: REXConfig, images: Tensor, extras: Any = None
) -> Answers:
    config = replace(config, output="logits")  # their meaning does not matter
    try:
        found = REX(model, config).predict(images, extras)
    except NotAClassifier as error:
        task = error.task
    else:
        return Answers(found.scores, found.precision, "scores")
    call = Call(images, target=_Digest(0), additional_forward_args=extras)
    with open_oracle(model, config, call, blanks="none") as oracle:
        return Answers(oracle.whole_scores.cpu().float(), oracle.precision, task)


def each_or_error(
    work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]
) -> list[R | Exception]:
    """Each item's result, or else the error that it causes alone. Halving finds those items."""
    try:
        return list(work(items)) if items else []
    except Exception as error:
        if len(items) == 1:
            return [error.with_traceback(None)]  # whose frames would keep the batch in memory
    middle = len(items) // 2
    return each_or_error(work, items[:middle]) + each_or_error(work, items[middle:])


def with_both_sides(sets: Sequence[ExplanationSet], explain: Explain) -> list[ExplanationSet]:
    """Each mistake with what speaks for the class that it got, and for its true one."""
    pairs = {
        at: (each.target, each.true_target)
        for at, each in enumerate(sets)
        if each.is_mistake and each.true_target is not None
    }

    def both(some: Sequence[int]) -> Sequence[Sequence[ExplanationSet]]:
        return explain(some, [[Versus(*pairs[at]), Versus(*pairs[at][::-1])] for at in some])

    found = dict(zip(pairs, each_or_error(both, list(pairs)), strict=True))
    return [
        replace(each, sides=tuple(sides)) if isinstance(sides := found.get(at), Sequence) else each
        for at, each in enumerate(sets)
    ]


def luck_of(
    sets: Sequence[ExplanationSet],
    donors: Sequence[tuple[Target | None, Tensor]],
    verify: Callable[[Sequence[MaskTrial]], Sequence[Verification]],
) -> list[tuple[int, list[int]]]:
    """For each set, its target and how often its masks give that from other images, of how often.

    Args:
        donors: Images that the search has not been fitted to, with their targets if known.
    """
    trials = []
    for at, each in enumerate(sets):
        others = [x for goal, x in donors if goal != each.goal and not x.equal(each.image)]
        drawn = random.Random(float(each.image.sum())).sample(others, min(DONORS, len(others)))
        masks = torch.cat([torch.ones_like(each.masks[:1]), each.masks])
        for donor in drawn if each.is_explained else []:
            image = resized(donor, each.image.shape[1:])  # a detector's inputs differ in size
            trials.append(MaskTrial(at, image, masks, each.goal, each.fill))
    counts = [[0, 0] for _ in sets]
    for trial, result in zip(trials, each_or_error(verify, trials), strict=True):
        # An image that gives the target whole is no donor.
        if isinstance(result, Verification) and result.leads[0] < 0:
            counts[trial.owner][0] += int((result.leads[1:] >= 0).sum())
            counts[trial.owner][1] += len(result.leads) - 1
    return [(each.target, count) for each, count in zip(sets, counts, strict=True)]
