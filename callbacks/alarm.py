"""Shortcuts through a fit: which still stand, and where to look between the full searches."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from rex_captum import ExplanationSet, Findings
from rex_captum.methods import each_or_error
from rex_captum.shortcuts import Check

from .inputs.classifier import Classifier, ModelInput
from .state import Memory

RECIPIENTS = 2
LARGEST_AREA = 0.1  # a larger explanation is likely the class's own object


def key_of(check: Check) -> str:
    """Names a shortcut in a checkpoint."""
    return f"{check.kind} {check.target}"


def class_in(key: str) -> int:
    return int(key.split()[-1])


def still_standing(earlier: Mapping[str, float], findings: Findings) -> dict[str, float]:
    """Each shortcut's flips. An earlier one goes only once a trial on the model has settled it."""
    settled = {key_of(x) for x in findings.checks if x.verdict in ("confirmed", "cleared")}
    settled |= set(map(key_of, findings.to_review))
    standing = {key: flips for key, flips in earlier.items() if key not in settled}
    for finding in sorted(findings, key=lambda finding: finding.flips or 0):
        standing[key_of(finding)] = finding.flips or 0.0
    return standing


def classes_to_search(
    classifier: Classifier,
    own: Sequence[tuple[ModelInput, ExplanationSet]],
    sample: Sequence[ExplanationSet],
    memory: Memory,
) -> set[int]:
    """Those with a new, small explanation that gives its class to other classes' images."""
    pasted, targets = [], []
    for given, found in own:
        if (mask := _new_evidence(found, memory)) is None:
            continue
        others = [
            other.image
            for other in sample
            if other.target != found.target and other.image.shape == found.image.shape
        ]
        if len(others) >= RECIPIENTS:
            first = int(found.origin["image"], 16)  # so that images get different recipients
            for number in range(first, first + RECIPIENTS):
                image = found.image.where(mask, others[number % len(others)])
                pasted.append(given.showing(image, classifier.config.channel_axis))
            targets.append(found.target)
    answers = each_or_error(classifier.probabilities, pasted)
    classes = [None if isinstance(row, Exception) else int(row.argmax()) for row in answers]
    return {
        target
        for at, target in enumerate(targets)
        if set(classes[at * RECIPIENTS : (at + 1) * RECIPIENTS]) == {target}
    }


def _new_evidence(found: ExplanationSet, memory: Memory) -> Tensor | None:
    """Its smallest explanation that lies clear of the previous run's, if that is small."""
    if not found.is_prediction:
        return None
    masks = found.masks[found.areas <= LARGEST_AREA]
    for earlier in memory.recall(found.origin["image"], found.masks.shape[1:], found.goal):
        if earlier.goal == found.goal:
            known = earlier.masks[earlier.masks.flatten(1).float().mean(1) <= LARGEST_AREA].any(0)
            masks = masks[~(masks & known).flatten(1).any(1)]
    return masks[0] if len(masks) else None
