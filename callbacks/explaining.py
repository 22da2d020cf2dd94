"""The second stage: explains images, each on the process that has it."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeAlias

from torch import Tensor

from rex_captum import ExplanationSet
from rex_captum.engine import MANY_CLASSES
from rex_captum.methods import each_or_error, reference_rows, with_both_sides
from rex_captum.storage import keys_of

from .figures import Tally
from .inputs.classifier import Answer, Classifier, ModelInput
from .options import Mismatch
from .processes import Failed, describe, gather, kinds_of
from .selection import Candidate, Selection

Inputs: TypeAlias = Mapping[Candidate, ModelInput]
# A set for each of an image's targets, of which it may have none.
ImageSets: TypeAlias = Sequence[ExplanationSet]


class Explanations:
    """Those of one run.

    Attributes:
        own: This process's, for the images that may end up in the sample.
        sets: The whole sample's, by the names of their files, once `settle` has run.
        skipped: By name, why an image could not be explained.
    """

    def __init__(self, trainer: Any, classifier: Classifier, origin: dict[str, Any]) -> None:
        self._trainer, self._classifier, self._origin = trainer, classifier, origin
        self.tally = Tally()
        self._answers: dict[Candidate, Answer] = {}  # of the images checked last
        self.reference: dict[str, Tensor] | None = None
        self.own: dict[Candidate, ImageSets] = {}
        self.sets: dict[str, ExplanationSet] = {}
        self.skipped: dict[str, str] = {}

    def check(self, own: Inputs) -> None:
        """Refuses to go on if the model now answers otherwise than in the step."""
        new = [candidate for candidate in own if candidate not in self.own]
        outcomes = each_or_error(self._classifier.answers, [own[candidate] for candidate in new])
        self._answers = {
            candidate: outcome
            for candidate, outcome in zip(new, outcomes, strict=True)
            if isinstance(outcome, Answer)
        }
        answered = self._answers.items()
        if wrong := sum(not own[candidate].agrees(answer) for candidate, answer in answered):
            raise Mismatch(wrong, len(new))

    def share_reference(self, own: Inputs) -> None:
        """Agrees on the images that fills are measured on, if that is not done yet.

        They are those that `REX.explain` would take of all processes' checked images.
        """
        if self.reference is not None:
            return
        options, config = self._classifier.options, self._classifier.config
        measures = options.removal is None and config.baseline is None
        always = config.multilabel or options.target_fn
        usable = [
            candidate
            for candidate, answer in self._answers.items()
            if measures and candidate in own and (always or len(answer.scores) < MANY_CLASSES)
        ]
        self.reference = {}
        by_rank = gather(self._trainer, lambda: usable)
        offered = sorted(chain(*by_rank), key=lambda candidate: candidate.order_in_sample)
        chosen = [offered[row] for row in reference_rows(len(offered), config.seed)]
        images = gather(self._trainer, lambda: {x: own[x].image for x in chosen if x in own})
        self.reference = {x.id: ChainMap(*images)[x] for x in chosen}
        self._classifier.reference = list(self.reference.values())

    def add(self, own: Inputs) -> dict[Candidate, ImageSets]:
        classifier = self._classifier
        if not own:
            return {}
        with _showing_progress(self._trainer, len(own)) as show:
            explain = partial(classifier.explain, show_progress=show)
            results = each_or_error(explain, list(own.values()))
        owners, sets, counts = [], [], dict.fromkeys(own, 0)
        for candidate, result in zip(own, results, strict=True):
            if isinstance(result, Exception):
                # It failed alone, so the number in the message is not its own.
                cause = describe(result).replace("for image 0", "for it")
                self.skipped[candidate.name or f"the image with id {candidate.id}"] = cause
            else:
                counts[candidate] = len(result)
                owners += [own[candidate]] * len(result)
                known = candidate.name, candidate.label, classifier.names
                sets += [each.named(*known, **self._origin, image=candidate.id) for each in result]
        if normalisation := classifier.options.normalisation:
            sets = [replace(each, **normalisation._asdict()) for each in sets]
        for each in sets:
            if each.origin["removal"] == "measured" and each.class_fill is not None:
                classifier.fills[each.target] = each.class_fill
        if classifier.options.dirpath is not None:  # only the report shows both sides
            afresh = replace(classifier, fills={})
            sets = with_both_sides(
                sets,
                lambda rows, goals: afresh.explain([owners[x] for x in rows], False, goals),
            )
        self.tally.update(sets)
        in_order = iter(sets)
        self.own |= {each: list(islice(in_order, count)) for each, count in counts.items()}
        return {each: self.own[each] for each in own}

    def settle(self, sample: Selection) -> None:
        """Explains what is left of the sample, and shares the results with every process."""

        def own() -> tuple[Any, ...]:
            self.add({x: each for x, each in sample.inputs.items() if x not in self.own})
            return {x.id: self.own[x] for x in sample.inputs}, self.skipped, self.tally

        self.share_reference(sample.inputs)
        found: dict[str, ImageSets] = {}
        by_rank = gather(self._trainer, own)
        for sets, skipped, _ in reversed(by_rank):
            found |= sets
            self.skipped |= skipped
        self.tally, *others = sorted((each[-1] for each in by_rank), key=lambda x: not x.counts)
        for other in others:
            self.tally.merge(other)
        for each in sample.candidates:
            self.sets |= numbered(each.id, found[each.id])
        if self.skipped and not self.tally.counts:  # a detector may just find nothing
            name, cause = next(iter(self.skipped.items()))
            raise Failed(f"No image could be explained. Skipped {name}: {cause}")


def numbered(name: str, sets: ImageSets) -> dict[str, ExplanationSet]:
    return dict(zip(keys_of(name, len(sets)), sets, strict=True))


@contextmanager
def _showing_progress(trainer: Any, images: int) -> Iterator[bool]:
    """Yields whether REX should draw its own bar, which would garble Rich's live display."""
    bar = trainer.progress_bar_callback
    if not (trainer.is_global_zero and bar is not None and getattr(bar, "is_enabled", True)):
        yield False
    elif "RichProgressBar" not in kinds_of(bar):
        yield True
    elif (live := bar.progress) is None:
        yield False
    else:
        for earlier in [task for task in live.tasks if task.description == "REX"]:
            live.remove_task(earlier.id)
        task = live.add_task("REX", total=images)
        try:
            yield False
        finally:
            live.update(task, completed=images, visible=trainer.state.fn != "fit", refresh=True)
