"""The second stage: explains images, each on the process that has it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

from torch import Tensor

from rex_captum import ExplanationSet
from rex_captum.engine import MANY_CLASSES, REFERENCE_IMAGES
from rex_captum.methods import each_or_error, with_both_sides
from rex_captum.storage import keys_of

from .figures import Tally
from .inputs.classifier import Answer, Classifier, ModelInput
from .options import Mismatch
from .processes import Failed, describe, gather, kinds_of
from .selection import Candidate, Selection, over_classes
from .state import Memory, Recalled

Inputs: TypeAlias = Mapping[Candidate, ModelInput]
# A set for each of an image's targets, of which it may have none.
ImageSets: TypeAlias = Sequence[ExplanationSet]
SHARE_OF_TRAINING, PASSES_IN_A_STEP = 0.25, 3
LEAST_ALLOWANCE, LAST_RUN_FACTOR = 28, 4


class Explanations:
    """Those of one run.

    Attributes:
        own: This process's, for the images that may end up in the sample.
        sets: The whole sample's, by the names of their files, once `settle` has run.
        skipped: By name, why an image could not be explained.
    """

    def __init__(
        self, trainer: Any, classifier: Classifier, origin: dict[str, Any], memory: Memory
    ) -> None:
        self._memory = memory
        self._trainer, self._classifier, self._origin = trainer, classifier, origin
        self._earlier_fills, self.tally = dict(classifier.fills), Tally()
        self.reference: dict[str, Tensor] | None = None
        self.own: dict[Candidate, ImageSets] = {}
        self.sets: dict[str, ExplanationSet] = {}
        self.skipped: dict[str, str] = {}

    def share_reference(self, own: Inputs, among: Sequence[Candidate] = ()) -> None:
        """Agrees on the images that fills are measured on, if that is not done yet.

        Args:
            among: The candidates of all processes, if these are known. Then less is exchanged.
        """
        options, config = self._classifier.options, self._classifier.config

        def offer() -> dict[Candidate, Tensor]:
            if options.removal is not None or config.baseline is not None:
                return {}
            chosen = [each for each in over_classes(among or own)[:REFERENCE_IMAGES] if each in own]
            answers = each_or_error(self._classifier.answers, [own[each] for each in chosen])
            always = config.multilabel or options.target_fn
            return {
                each: own[each].image
                for each, answer in zip(chosen, answers, strict=True)
                if isinstance(answer, Answer) and (always or len(answer.scores) < MANY_CLASSES)
            }

        if self.reference is None:
            self.reference = {}
            offered = {x: some[x] for some in gather(self._trainer, offer) for x in some}
            self.reference = {x.id: offered[x] for x in over_classes(offered)[:REFERENCE_IMAGES]}
            self._classifier.reference = list(self.reference.values())

    def check(self, own: Inputs) -> None:
        """Refuses to go on if the model now answers otherwise than in the step."""
        inputs = [each for candidate, each in own.items() if candidate not in self.own]
        pairs = zip(inputs, each_or_error(self._classifier.answers, inputs), strict=True)
        if wrong := sum(isinstance(got, Answer) and not each.agrees(got) for each, got in pairs):
            raise Mismatch(wrong, len(inputs))

    def add(self, own: Inputs) -> dict[Candidate, ImageSets]:
        classifier = self._classifier
        if not own:
            return {}
        with _showing_progress(self._trainer, len(own)) as show:

            def explain(some: Sequence[Candidate]) -> list[ImageSets]:
                earlier = [self._earlier(each, own[each]) for each in some]
                return classifier.explain([own[each] for each in some], show, earlier=earlier)

            results = each_or_error(explain, list(own))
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
            if each.origin["removal"] == "measured" and each.flat_fill is not None:
                classifier.fills[each.target] = each.flat_fill
        if classifier.options.dirpath is not None:  # only the report shows both sides
            afresh = replace(classifier, fills={})
            sets = with_both_sides(
                sets, lambda rows, goals: afresh.explain([owners[x] for x in rows], False, goals)
            )
        self.tally.update(sets)
        in_order = iter(sets)
        self.own |= {each: list(islice(in_order, count)) for each, count in counts.items()}
        return {each: self.own[each] for each in own}

    def settle(self, sample: Selection) -> None:
        """Explains what is left of the sample, and shares the results with every process."""

        def own() -> tuple[Any, ...]:
            self.add({x: each for x, each in sample.inputs.items() if x not in self.own})
            fills = self._classifier.fills.items() - self._earlier_fills.items()
            return {x.id: self.own[x] for x in sample.inputs}, self.skipped, fills, self.tally

        self.share_reference(sample.inputs, sample.candidates)
        found: dict[str, ImageSets] = {}
        by_rank = gather(self._trainer, own)
        for sets, skipped, fills, _ in reversed(by_rank):
            found |= sets
            self.skipped |= skipped
            self._classifier.fills.update(fills)
        self.tally, *others = sorted((each[-1] for each in by_rank), key=lambda x: not x.counts)
        for other in others:
            self.tally.merge(other)
        for each in sample.candidates:
            self.sets |= numbered(each.id, found[each.id])
        if self.skipped and not self.tally.counts:  # a detector may just find nothing
            name, cause = next(iter(self.skipped.items()))
            raise Failed(f"No image could be explained. Skipped {name}: {cause}")

    def _earlier(self, candidate: Candidate, given: ModelInput) -> Recalled | None:
        """A fit starts from its last run. Any other stage's result depends on its weights alone."""
        image = given.image[None].movedim(self._classifier.config.channel_axis or 1, 1)
        recalled = self._memory.recall(candidate.id, image.shape[2:], None)
        return next(recalled, None) if self._origin["stage"] == "fit" else None


def may_be_last_run(trainer: Any) -> bool:
    """Early stopping decides only afterwards, but it shows when its patience is nearly spent."""
    may_stop = any(0 < x.wait_count >= x.patience - 1 for x in trainer.early_stopping_callbacks)
    last_step = 0 <= trainer.max_steps <= trainer.global_step
    epochs_left = (trainer.max_epochs or -1) - trainer.current_epoch
    last_epoch = 0 < epochs_left <= (trainer.check_val_every_n_epoch or 1)
    return last_step or last_epoch or may_stop or trainer.should_stop


def allowance(trainer: Any, memory: Memory, images: int, is_last: bool) -> int | None:
    """An image's passes in a fit of several runs, by the training since the previous one."""
    batch = getattr(trainer.train_dataloader, "batch_size", None)
    is_only_run = trainer.state.fn != "fit" or (is_last and not memory.last_fitted)
    if is_only_run or not isinstance(batch, int):
        return None
    steps = trainer.global_step - memory.last_fitted.get("step", 0)
    trained = steps * batch * trainer.accumulate_grad_batches * trainer.world_size
    passes = max(int(SHARE_OF_TRAINING * PASSES_IN_A_STEP * trained / images), LEAST_ALLOWANCE)
    return passes * (LAST_RUN_FACTOR if is_last else 1)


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
