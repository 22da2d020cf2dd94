"""The one audit behind `find_shortcuts`, the callback and the command."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from tqdm.auto import tqdm

from ..concepts import Concept
from ..config import REXConfig
from ..engine import checked_once, random_state_kept
from ..loading.datasets import Example
from ..normalisation import Channels
from ..storage import summed
from .findings import Findings
from .kinds import USERS_OWN, Untestable
from .necessity import NEEDED, class_needs
from .overlaps import causes_of
from .sample import FEWEST_IN_CLASS, Sample
from .shortcut import Shortcut, with_carriers
from .sources import CUES, DataSource, Source
from .trials import Check, Trial

ENOUGH_IN_CLASS = 32
TOO_FEW = f"a class needs {FEWEST_IN_CLASS} images, and as many of other classes. Give more images"
NO_ROOM = "there was no room for its images this time. Scan more images"
NOT_SOUGHT = "this run only retested earlier findings. The last run of a fit seeks new ones"
NOTHING = "nothing of this kind goes with the class, so the model was not tried"
EXPLAINED, FEWEST_EXPLAINED = 128, 8  # images in all, and of a class
GRAVITY = ["no_suspect", "cleared", "untested", "inconclusive", "confirmed"]
CONFIDENT = 0.8
NEARLY_ALL = 0.9


def find_shortcuts(
    model: Callable[..., Any],
    images: Any,
    config: REXConfig | None = None,
    *,
    class_names: Sequence[str] | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    subjects: Any = None,
    cues: Mapping[str, Callable[[torch.Tensor], torch.Tensor] | Concept] | None = None,
    device: torch.device | str | None = None,
) -> Findings:
    """The shortcuts that the model leans on, strongest first, and all that was checked.

    Args:
        model: A classifier, as for `REX`.
        images: A tensor (N, C, H, W), a Dataset or a DataLoader, of images as the model takes
            them. Their labels are used, if they have any.
        class_names: For sentences and pictures.
        mean: With `std`, the images' normalisation. By default it is guessed.
        subjects: Masks (N, H, W), boxes (N, 4), a function from images to either, or False to
            leave backgrounds untested. By default DINOv2 finds them.
        cues: Your own changes to test, by name: functions from images to images, or concepts.
        device: Where the model wants its images. By default that of its weights, or of `images`.
    """
    source = DataSource(model, images, config, class_names, mean, std, subjects, cues, device)
    findings = audit(source)
    if not findings.judged:
        warnings.warn(str(findings), stacklevel=2)
    return findings


def audit(
    source: Source,
    occurring: Mapping[int, int] | None = None,
    earlier: Sequence[Shortcut] = (),
    sought: Collection[int] | None = None,
) -> Findings:
    """Every process must call this.

    Args:
        occurring: How many images each class has, if the source lacks some.
        earlier: Findings to try again, whether or not these images have their cues.
        sought: The classes in which to seek new ones. By default all.
    """
    with random_state_kept(source.device), checked_once():
        sample = Sample(source, source.drawn(), source.normalisation)
        return _audit(sample, occurring or {}, earlier, sought)


def one_class_problem(
    answers: Iterable[tuple[int | None, int | None]], names: Mapping[int, str]
) -> str | None:
    """Words for a model that gives nearly all one class. `answers` are labels with predictions."""
    pairs = [(label, prediction) for label, prediction in answers if prediction is not None]
    if len(pairs) < 2 * FEWEST_IN_CLASS:
        return None
    ((target, count),) = Counter(prediction for _, prediction in pairs).most_common(1)
    labelled_so = sum(label == target for label, _ in pairs)
    if count < NEARLY_ALL * len(pairs) or labelled_so >= NEARLY_ALL * count:  # then it is right
        return None
    return (
        f"the model gives nearly every image one class, {names.get(target, f'class {target}')} "
        f"({count} of {len(pairs)}). If they are of several, it has not learnt to tell them "
        "apart yet, or they are not prepared as it expects"
    )


def _audit(
    sample: Sample,
    occurring: Mapping[int, int],
    earlier: Sequence[Shortcut],
    sought: Collection[int] | None,
) -> Findings:
    source, highest = sample.source, max(sample.classes.values())
    if 0 < len(source.names) <= highest:
        raise ValueError(
            f"class_names has {len(source.names)} names, but the model gives class {highest}. "
            "Give one for each."
        )
    examples, blank = _all_classified(sample), _blank_class(sample)
    by_class: dict[int, list[int]] = defaultdict(list, {target: [] for target in occurring})
    for each in examples:
        for target in {each.class_by(sample.has_labels), each.class_by(labels=False)}:
            by_class[target].append(each.key)
    enough = [target for target, keys in sorted(by_class.items()) if len(keys) >= FEWEST_IN_CLASS]
    source.to_explain = _budget(source, enough, examples)
    checks: list[Check] = []
    shortcuts: list[Shortcut] = []
    held = Counter(each.class_by(labels=True) for each in examples)
    answers = [(example.label, example.prediction) for example in examples]
    too_few = one_class_problem(answers, source.names) or TOO_FEW
    for target in by_class.keys() - enough:
        is_left_out = held[target] < FEWEST_IN_CLASS <= occurring.get(target, 0)
        checks += _untested(source, target, NO_ROOM if is_left_out else too_few)
    rounds = [enough] if examples is sample.read else _rounds(enough, source.room)
    for targets in tqdm(rounds, "Classes", leave=False, delay=10, disable=None):
        if examples is not sample.read:
            # A quarter of the room is for other classes.
            share = 3 * source.room // 4 // len(targets)
            keys = [key for target in targets for key in by_class[target][:share]]
            keys += source.drawn()[: source.room - len(keys)]
            sample = Sample(source, list(dict.fromkeys(keys)), sample.normalisation)
        judged = [target for target in targets if sample.can_judge(target)]
        for target in sorted(set(targets) - set(judged)):
            checks += _untested(source, target, too_few)
        some, found = _check(sample, judged, len(rounds), earlier, sought)
        checks, shortcuts = checks + some, shortcuts + found
    shortcuts = with_carriers(sorted(shortcuts, key=lambda each: -each.effect), sample)
    return Findings(
        [each for each in shortcuts if each.verdict == "confirmed"],
        source.count(),
        len({each.target for each in checks if each.verdict != "untested"}),
        len(by_class),
        summed((x.label, (x.label == x.prediction, 1)) for x in examples if x.label is not None),
        sorted(checks, key=lambda each: each.target),
        None if blank is None else source.name_of(blank),
        [each for each in shortcuts if each.verdict != "confirmed"],
    )


def _budget(source: Source, targets: Sequence[int], examples: Sequence[Example]) -> dict[int, int]:
    """How many images of each class to explain. A shortcut draws mistakes to its class."""
    drawn = Counter(example.prediction for example in examples if example.is_mistake)
    given = Counter(example.prediction for example in examples)
    order = sorted(targets, key=lambda target: (-drawn[target], -given[target]))
    chosen = order[: EXPLAINED // FEWEST_EXPLAINED]
    return {x: min(EXPLAINED // len(chosen), source.explained_in_class) for x in chosen}


def _all_classified(sample: Sample) -> list[Example]:
    """The sample's examples if they are enough for every class, or else all, in a random order."""
    source = sample.source
    fewest = min((len(sample.given(target)) for target in range(source.classes)), default=0)
    if len(source.keys) <= source.room or fewest >= ENOUGH_IN_CLASS:
        return sample.read
    examples = {each.key: each for some, _ in source.classified(source.keys) for each in some}
    return [examples[key] for key in source.drawn(len(source.keys)) if key in examples]


def _rounds(targets: list[int], room: int) -> list[list[int]]:
    size = 3 * room // 4 // ENOUGH_IN_CLASS
    return [targets[start : start + size] for start in range(0, len(targets), size)]


def _blank_class(sample: Sample) -> int | None:
    zeros = sample.normalisation.to_pixels(torch.zeros(sample.shape, device=sample.source.device))
    ((answer,),) = sample.answers(list(sample.examples)[:1], lambda _: zeros[None])
    return int(answer.argmax()) if answer is not None and answer.max() >= CONFIDENT else None


def _untested(source: Source, target: int, reason: str) -> list[Check]:
    return [Check.about(source, kind, target, "untested", reason) for kind in source.kinds]


def _check(
    sample: Sample,
    targets: Sequence[int],
    rounds: int,
    earlier: Sequence[Shortcut],
    sought: Collection[int] | None,
) -> tuple[list[Check], list[Shortcut]]:
    """Tries every suspect of these classes. A class and kind gets the gravest of its verdicts."""
    checks: list[Check] = []
    trials: list[Trial] = []
    earlier = [finding for finding in earlier if finding.target in targets]
    for target in targets:
        if sought is not None and target not in sought:
            retested = {finding.kind for finding in earlier if finding.target == target}
            left = _untested(sample.source, target, NOT_SOUGHT)
            checks += [check for check in left if check.kind not in retested]
            continue
        for kind in CUES:
            check = Check.about(sample.source, kind.kind, target, "no_suspect", NOTHING)
            try:
                trials += [Trial(sample, target, cue) for cue in kind.suspects(sample, target)]
            except Untestable as error:
                check = replace(check, verdict="untested", reason=str(error))
            checks.append(check)
        own = [cue for kind in USERS_OWN for cue in kind.suspects(sample, target)]
        trials += [Trial(sample, target, cue) for cue in own]
    tests = rounds * (len(trials) + len(earlier))
    tried = {trial: trial.check(tests) for trial in trials}

    found_again = {(x.kind, x.target) for x in tried.values() if x.verdict == "confirmed"}
    for finding in earlier:
        if (finding.kind, finding.target) not in found_again:
            trial = Trial(sample, finding.target, finding.cue.moved_to(sample, finding.shape[1:]))
            tried[trial] = trial.check(tests)
    confirmed = [trial for trial, check in tried.items() if check.verdict == "confirmed"]
    for trial in confirmed:
        trial.complete()
    # What a user has asked about is answered as it was asked.
    causes = causes_of([x for x in confirmed if not isinstance(x.cue, USERS_OWN)])
    reported = [trial for trial in confirmed if trial not in causes]
    for trial in filter(class_needs, reported):
        tried[trial] = replace(tried[trial], verdict="inconclusive", reason=NEEDED)
    for trial, cause in causes.items():
        told = f"the {cause.cue.kind} of {tried[cause].label} explains it"
        tried[trial] = replace(tried[trial], verdict=tried[cause].verdict, reason=told)
    gravest: dict[tuple[int, str], Check] = {}
    in_order = sorted(tried, key=lambda trial: (trial in reported, tried[trial].effect))
    for check in [*checks, *map(tried.__getitem__, in_order)]:
        known = gravest.setdefault((check.target, check.kind), check)
        if GRAVITY.index(check.verdict) >= GRAVITY.index(known.verdict):
            gravest[check.target, check.kind] = check
    return list(gravest.values()), [Shortcut.of(trial, tried[trial]) for trial in reported]
