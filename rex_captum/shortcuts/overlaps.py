"""Which confirmed cues are only another view of others, as a forest is of its fine detail."""

from collections.abc import Sequence

from .kinds import Grain, Learnt, Overlay, Untestable
from .sample import Sample
from .sources import CUES
from .trials import Trial

DRAWN = "frame", "patch"
NEARLY_ALL = 0.75  # of the carriers that a detector names, some of which are wrong
MORE, STRAY = 1.15, 3  # as factors between two cues' numbers of carriers
SAME_IMAGES = 0.9
OWN_IMAGES, OTHER_IMAGES = 32, 64
# Where two cues explain each other, the earlier kind is told, unless the later one's effect is
# larger by this much for each place between them. Of two mirror images, the rarer class's is.
PLAINER = 0.03
# A cue is seldom on all of its class, so the lack of it is seen on both sides, and the cue on one.
MIRRORED = 2


def causes_of(confirmed: Sequence[Trial]) -> dict[Trial, Trial]:
    """For each trial that another explains, that other. No cause is itself explained."""
    kept: list[Trial] = []
    causes: dict[Trial, Trial] = {}
    for trial in sorted((each for each in confirmed if each.cue.has_carriers), key=_rank):
        # Even a cue that is only another's mirror image explains what goes with its own class.
        singly = [[each] for each in (*kept, *(x for x in causes if x.target == trial.target))]
        # A detector may have learnt two cues as one.
        own = [each for each in kept if each.target == trial.target]
        jointly = [own] if len(own) > 1 and isinstance(trial.cue, Learnt) else []
        explaining = next((x[0] for x in singly + jointly if _explain(x, trial)), None)
        is_better = explaining in kept and explaining and _tells_it_better(trial, explaining)
        # A template that leaves part of a thing behind is the poorer view.
        if explaining and not (is_better and _explain([trial], explaining)):
            causes[trial] = explaining
            continue
        explained = [each for each in kept if each is explaining or _explain([trial], each)]
        if len(explained) > 1 and all(_tells_it_better(each, trial) for each in explained):
            causes[trial] = explained[0]
            continue
        causes |= dict.fromkeys(explained, trial)
        kept = [each for each in kept if each not in causes] + [trial]
    for trial in causes:
        while causes[trial] in causes:
            causes[trial] = causes[causes[trial]]
    return causes


def _tells_it_better(first: Trial, second: Trial) -> bool:
    """Of two views of one cue: a frame or template, which is exact, or else what names more."""
    is_learnt = [isinstance(each.cue, Learnt) for each in (first, second)]
    if first.target != second.target or is_learnt[0] == is_learnt[1]:
        return False
    keys = first.sample.given(first.target)[:OTHER_IMAGES]
    named, named_by_second = (len(each.carriers(keys)) for each in (first, second))
    if is_learnt[0]:
        return first.cue.kind == second.cue.kind == "detail" and named > MORE * named_by_second
    return first.cue.kind in DRAWN and named >= NEARLY_ALL * named_by_second


def _rank(trial: Trial) -> float:
    share = len(trial.sample.members(trial.target)) / len(trial.sample.examples)
    place = CUES.index(kind) if (kind := type(trial.cue)) in CUES else len(CUES)
    classes = trial.sample.classes
    others = [key for key in classes if classes[key] != trial.target][: 2 * OTHER_IMAGES]
    elsewhere = len(trial.carriers(others)) / len(others)
    return PLAINER * (place + share) + MIRRORED * elsewhere - trial.evidence.effect


def _explain(causes: Sequence[Trial], other: Trial) -> bool:
    """Whether the other loses most of its effect in images from which the causes are removed."""
    sample, target = other.sample, other.target
    own = sample.given(target)[:OWN_IMAGES]
    part: Sample = sample
    keys = own + sample.others(target)[:OTHER_IMAGES]
    for cause in causes:
        if cause.cue.kind == "detail" and other.cue.kind in DRAWN:
            # Smoothing an image spoils whatever is drawn on it. But a detector of faint marks also
            # takes a few images of a sharp class for carriers.
            is_stray = len(cause.carriers(own)) > STRAY * len(other.carriers(own))
            if not (isinstance(other.cue, Overlay) and is_stray):
                return False
        if cause.target == target and cause.cue.kind == other.cue.kind == "detail":
            theirs = set(other.carriers(own))
            if len(theirs & set(cause.carriers(own))) > SAME_IMAGES * len(theirs):
                return True  # an image has one grain, by whatever name
        keys = cause.cue.usable(sample, keys)
        carriers = cause.carriers(keys)
        recipients = [key for key in keys if sample.is_other(key, target)]
        is_rare = all(3 * len(cause.carriers(some)) < len(some) for some in (keys, recipients))
        if cause.target != target and is_rare:
            return False
        part = part.part(keys, carriers, cause.cue.remove)
    if isinstance(other.cue, Learnt):  # its detector tells at once whether it has gone too
        before = other.carriers([key for key in own if key in part.examples])
        has_gone = 2 * len(other.cue.carriers(part, before)) < len(before)
        if has_gone or not isinstance(other.cue, Grain):  # a grain is cheap to seek again
            return has_gone
    if not part.can_judge(target):
        return False
    try:
        left = [Trial(part, target, cue) for cue in type(other.cue).suspects(part, target)]
    except Untestable:
        return False
    return all(each.evidence.effect < other.evidence.effect / 2 for each in left)
