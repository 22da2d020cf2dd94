"""Works out, on a loader's first batch, how to call the model as the step did."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

import torch
from torch import Tensor
from torch.jit import ScriptModule

from rex_captum.engine import IsolatedModel, NotFinite, Task, is_out_of_memory
from rex_captum.loading.batches import Images, copy_of
from rex_captum.methods import each_or_error

from ..options import FORWARD_FN_FIX, Mismatch, SetupError
from .arguments import Arguments
from .classifier import Answer, Classifier, ModelInput
from .recording import CallKey, Recording, recording

CHECKED_IMAGES = 3


@dataclass(frozen=True)
class Replay:
    """Where in a recording the model's arguments are.

    Args:
        images: The call that has the images, or None for the batch's own.
        others: The call that has the other arguments, if any does.
        is_exact: That call is of forward, with those very images.
        shared: Leaves that are for all images, though as long as a batch.
        outputs: How many scores the model gives.
        task: What the model gives, once that is known.
    """

    images: CallKey | None = None
    others: CallKey | None = None
    is_exact: bool = False
    shared: frozenset[int] = frozenset()
    outputs: int | None = None
    task: Task = "scores"

    def arguments(self, images: Images, record: Recording) -> Arguments:
        if self.images is not None:
            images = record.calls[self.images].arguments.images
        if self.others is None:
            return Arguments.none(images)
        return record.calls[self.others].arguments.on(images).sharing(self.shared)

    def input(self, arguments: Arguments, record: Recording, row: int) -> ModelInput:
        call = record.calls[self.others] if self.is_exact and self.others else None
        is_exact = call is not None and call.scores is not None
        answers = self._answers(record) if is_exact or self.task == "scores" else []
        rows = [each[row].to("cpu", torch.float32, copy=True) for each in answers]
        scale, detects = call.scale if call else 0.0, self.task == "boxes"
        return ModelInput(arguments.row(row), rows, is_exact, scale, detects=detects)

    def predictions(self, record: Recording) -> list[int] | None:
        """The classes that the step got, if that can be told."""
        if self.task != "scores" or not (answers := self._answers(record)):
            return None
        if (scores := answers[0]).shape[1] == 1:
            is_probability = ((scores >= 0) & (scores <= 1)).all()
            return (scores[:, 0] > 0.5 * is_probability).int().tolist()
        return scores.argmax(1).tolist()

    def _answers(self, record: Recording) -> list[Tensor]:
        """All that could be the step's scores."""
        every = [*(each.scores for each in record.calls.values()), *record.matrices]
        if self.is_exact and self.others and record.calls[self.others].scores is not None:
            every = [record.calls[self.others].scores]
        return [x for x in every if x is not None and self.outputs in (None, x.shape[1])]


def checked_rows(images: Images) -> list[int]:
    finite = (row for row, image in enumerate(images) if image.isfinite().all())
    return list(islice(finite, CHECKED_IMAGES)) or [0]


def find_replay(classifier: Classifier, images: Images, record: Recording) -> Replay:
    """The first by which REX gets the answers that the step got."""
    first_error: Exception | None = None
    rows = checked_rows(images)
    for replay in _replays(classifier, images, record):
        arguments = replay.arguments(images, record)
        inputs = [replay.input(arguments, record, row) for row in rows]
        outcomes = each_or_error(classifier.answers, inputs)
        answers = {at: each for at, each in enumerate(outcomes) if isinstance(each, Answer)}
        replay = replace(replay, task=next((each.task for each in answers.values()), "scores"))
        inputs = [replay.input(arguments, record, row) for row in rows]
        wrong = [at for at, answer in answers.items() if not inputs[at].agrees(answer)]
        if answers and not wrong:
            _refuse_embedding({rows[at]: each for at, each in answers.items()}, record)
            return replace(replay, outputs=len(next(iter(answers.values())).scores))
        errors = [each for each in outcomes if isinstance(each, Exception)]
        first_error = first_error or (Mismatch(len(wrong), len(answers)) if wrong else errors[0])
    assert first_error is not None
    if isinstance(first_error, Mismatch | NotFinite) or is_out_of_memory(first_error):
        raise first_error
    raise SetupError(
        f"REXCallback could not classify images of shape {tuple(images.shape)}: "
        f"{type(first_error).__name__}: {first_error}\n{FORWARD_FN_FIX}"
    ) from first_error


def _replays(classifier: Classifier, images: Images, record: Recording) -> Iterator[Replay]:
    """The likeliest way to read the record, and then the same with fewer arguments by row."""
    if (replay := _likeliest(classifier, images, record)) is None:
        raise SetupError(
            "REXCallback cannot confirm that forward, given the batch's images, sees them as the "
            f"model does in the validation step. {FORWARD_FN_FIX}"
        )
    # A tensor of class embeddings may be just as long as the batch.
    leaves = replay.arguments(images, record).rows
    for shared in dict.fromkeys([frozenset(), *(frozenset([x]) for x in sorted(leaves)), leaves]):
        yield replace(replay, shared=shared)


def _likeliest(classifier: Classifier, images: Images, record: Recording) -> Replay | None:
    calls, given = record.calls, {key: x.arguments.images for key, x in record.calls.items()}
    fitting = [x for x in calls if given[x].ndim >= images.ndim and len(given[x]) == len(images)]
    direct = sorted((x for x in fitting if x.is_forward), key=lambda x: not _same(given[x], images))
    outer = [x for x in fitting if calls[x].is_outermost and len(calls[x].arguments.leaves) > 1]
    others = next(iter(direct + outer), None)
    if classifier.options.forward_fn is not None:
        return Replay(others=others)
    if direct:  # given labels, forward may have returned only a loss
        return Replay(others) if calls[direct[0]].scores is None else Replay(others, others, True)
    if not calls and not any(isinstance(x, ScriptModule) for x in classifier.module.modules()):
        return Replay()
    if calls and not any(key.is_forward for key in calls):  # the step bypasses forward
        for rest, source in product(dict.fromkeys([others, None]), [None, *fitting]):
            if _feeds_alike(classifier, Replay(source, rest).arguments(images, record), record):
                return Replay(source, rest)
    return None


def _feeds_alike(classifier: Classifier, arguments: Arguments, record: Recording) -> bool:
    """Given these, does forward feed the first weights what the step did?"""
    root, network = classifier.module, list(record.calls.values())[-1]

    def forward(_: Tensor) -> None:
        args, kwargs = arguments.call(copy_of(arguments.images), None)
        root(*args, **kwargs)

    with (
        IsolatedModel(forward, arguments.images.device) as model,
        recording(root, again := Recording(record.count)),
        classifier.precision(),
        suppress(RuntimeError, TypeError),  # forward cannot take this one
    ):
        model(arguments.images[0])
    return any(
        each.module is network.module and _same(each.arguments.images, network.arguments.images)
        for each in again.calls.values()
    )


def _refuse_embedding(answers: dict[int, Answer], record: Recording) -> None:
    """Many modules' forward gives features, which the step then hands to a classifier head."""
    scores = torch.stack([each.scores for each in answers.values()])
    for features in record.features:
        if features.shape == (record.count, scores.shape[1]) and (
            (features[list(answers)].cpu() - scores).norm() < 0.02 * scores.norm()
        ):
            raise SetupError(
                "forward returns features that the validation step feeds to another layer, "
                f"not class scores. {FORWARD_FN_FIX}"
            )


def _same(first: Images, second: Images) -> bool:
    return len(first) == len(second) and all(
        one.shape == two.shape and torch.allclose(one.float(), two.float(), equal_nan=True)
        for one, two in zip(first, second, strict=True)
    )
