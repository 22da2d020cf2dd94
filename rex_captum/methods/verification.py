"""Tests given masks, for `REX.verify`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from ..engine.oracle import Oracle
from ..removal import Removal
from ..results import ExplanationSet, Sets, Verification
from ..search.rule import Status
from .arguments import checked_masks
from .call import Call


def completed_by_sets(
    call: Call, masks: Any, removal: Removal | None, channel_axis: int
) -> tuple[Call, Any]:
    """Where the masks are sets: the call with their targets and fills, and their masks."""
    sets = [masks] if isinstance(masks, ExplanationSet) else masks
    if any(isinstance(each, Sets) for each in sets):
        raise ValueError(
            "verify takes one set for each image, and was given a list of them for one. "
            "Call it for each set: verify(each.image[None], each)."
        )
    if not (len(sets) and all(isinstance(each, ExplanationSet) for each in sets)):
        return call, masks
    if call.target is None:
        call = replace(call, target=[each.goal for each in sets])
    if call.baselines is None and removal is None:
        removals = {each.origin.get("removal") for each in sets}
        if made_with := removals - {None, "baselines", "measured"}:
            raise ValueError(
                f"The sets were made with the removal {made_with.pop()}. Give it to REX again."
            )
        call = replace(call, baselines=joined([x.fill for x in sets]).movedim(1, channel_axis))
    return call, [each.masks for each in sets]


def joined(fills: Sequence[torch.Tensor]) -> torch.Tensor:
    """Those of some sets as one batch's baselines."""
    return torch.cat(torch.broadcast_tensors(*fills))


def verify_masks(oracle: Oracle, masks: Any) -> list[Verification]:
    stacks = checked_masks(masks, oracle.images)
    asked = [(image, mask) for image, stack in enumerate(stacks) for mask in stack]
    contrasted = [(image, ~mask) for image, mask in asked if oracle.terms(image).rule.contrastive]
    # The oracle has read each whole image already.
    partial = iter(oracle.read_masks([(image, mask) for image, mask in asked if not mask.all()]))
    readings = (oracle.ends[image][0] if mask.all() else next(partial) for image, mask in asked)
    rests = iter(oracle.read_masks(contrasted))
    results = []
    for image, stack in enumerate(stacks):
        (status, rule, *_), kept = oracle.terms(image), list(islice(readings, len(stack)))
        passed = [rule.full_slack(each, next(rests, None)) >= 0 for each in kept]
        results.append(
            Verification(
                # Where keeping nothing passes too, passing says nothing of a mask.
                torch.tensor(passed, dtype=torch.bool) & (status is not Status.BLANK_SUFFICES),
                torch.tensor([each.confidence for each in kept], dtype=torch.float32),
                torch.tensor([each.lead for each in kept], dtype=torch.float32),
            )
        )
    return results
