"""Whether a model still leans on what was found. A false all-clear is the worst answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from scipy.stats import fisher_exact

from .evidence import SIGNIFICANCE
from .kinds import USERS_OWN, Untestable
from .moving import moved, target_in
from .necessity import class_needs
from .sources import CUES, Source
from .trials import Check, Trial

if TYPE_CHECKING:
    from .shortcut import Shortcut

STILL_HELPS = "the class's images still do better with it than without"


def retried(shortcuts: Sequence["Shortcut"], source: Source) -> list[tuple[Trial, Check]]:
    """For each, the trial that decides, which may be of a new cue of its kind."""
    sample, cues = moved(shortcuts, source)
    targets = [target_in(each, source) for each in shortcuts]
    source.names = source.names or {x.target: x.label for x in shortcuts if x.is_named}
    source.to_explain = dict.fromkeys(targets, source.explained_in_class)
    outcomes = []
    for target, cue in zip(targets, cues, strict=True):
        check = (trial := Trial(sample, target, cue.for_retest())).check(len(cues))
        if check.verdict == "cleared" and not isinstance(cue, USERS_OWN):
            trial, check = _after_a_fresh_look(trial, check)
        outcomes.append((trial, check))
    return outcomes


def _after_a_fresh_look(saved: Trial, cleared: Check) -> tuple[Trial, Check]:
    """A model may have learnt to tell our copy of a cue from the real one."""
    sample, target = saved.sample, saved.target
    if not sample.can_judge(target):
        reason = "the class has too few images for a fresh look. Give more"
        return saved, replace(cleared, verdict="inconclusive", reason=reason)
    trials: list[Trial] = []
    for kind in (each for each in CUES if each.kind == saved.cue.kind):
        with suppress(Untestable):
            trials += [Trial(sample, target, cue) for cue in kind.suspects(sample, target)]
    trials.sort(key=lambda trial: -trial.evidence.effect)
    checks = {trial: trial.check(len(trials)) for trial in trials}
    for verdict in ("confirmed", "inconclusive"):
        for trial, check in checks.items():
            if check.verdict == verdict and not class_needs(trial):
                reason = f"the saved cue is cleared, but on a fresh look {check.reason}"
                trial.complete()
                return trial, replace(check, reason=reason)
    if _still_helps(saved):
        return saved, replace(cleared, verdict="inconclusive", reason=STILL_HELPS)
    return saved, cleared


def _still_helps(trial: Trial) -> bool:
    """The class's own images hold the real cue, which no copy can misrepresent."""
    with_cue, without_cue = trial.accuracies()
    if with_cue is None or without_cue is None:
        return False
    table = [[right, count - right] for right, count in (with_cue, without_cue)]
    return fisher_exact(table, "greater").pvalue < SIGNIFICANCE / 5
