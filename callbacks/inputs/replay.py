"""Works out, on a loader's first batch, how to call the model as the step did."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from rex_captum.engine import IsolatedModel, NotFinite, Task, is_out_of_memory
from rex_captum.loading.batches import Images, copy_of
from rex_captum.methods import each_or_error

from ..options import FORWARD_FN_FIX, Mismatch, SetupError
from .arguments import Arguments, parameters_of
from .classifier import Answer, Classifier, ModelInput
from .recording import RecordedCall, Recording, recording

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

    images: int | None = None
    others: int | None = None
    is_exact: bool = False
    shared: frozenset[int] = frozenset()
    outputs: int | None = None
    task: Task = "scores"

    def arguments(self, images: Images, record: Recording) -> Arguments:
        calls = self._calls(record)
        if self.images is not None:
            images = calls[self.images].arguments.images
        if self.others is None:
            return Arguments.none(images)
        return calls[self.others].arguments.on(images).sharing(self.shared)

    def input(self, arguments: Arguments, record: Recording, row: int) -> ModelInput:
        call = self._calls(record)[self.others or 0] if self.is_exact else None
        own, scale = (None, 0.0) if call is None else (call.scores, call.scale)
        every = [*record.matrices, *(each.scores for each in record.calls)]
        rows = [
            each[row].to("cpu", torch.float32, copy=True)
            for each in (every if own is None else [own])
            if each is not None and self.outputs in (None, each.shape[1])
            if own is not None or self.task == "scores"
        ]
        detects = self.task == "boxes"
        return ModelInput(arguments.row(row), rows, own is not None, scale, detects=detects)

    def predictions(self, record: Recording) -> list[int] | None:
        """The classes that the step got, if that can be told."""
        calls = self._calls(record)[(self.others or 0) * self.is_exact :]
        answers = *(each.scores for each in calls), *record.matrices
        fitting = [each for each in answers if each is not None and each.shape[1] == self.outputs]
        if not fitting or self.task != "scores":
            return None
        scores = fitting[0]
        if self.outputs == 1:
            is_probability = ((scores >= 0) & (scores <= 1)).all()
            return (scores[:, 0] > 0.5 * is_probability).int().tolist()
        return scores.argmax(1).tolist()

    def _calls(self, record: Recording) -> list[RecordedCall]:
        """An exact replay counts the calls of forward alone, since it needs no others recorded."""
        return [each for each in record.calls if each.is_forward or not self.is_exact]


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
    replay = _plain_replay(classifier, images, record)
    yield replay
    # A tensor of class embeddings may be just as long as the batch.
    leaves = replay.arguments(images, record).rows
    for shared in dict.fromkeys([*(frozenset([leaf]) for leaf in sorted(leaves)), leaves]):
        if shared:
            yield replace(replay, shared=shared)


def _plain_replay(classifier: Classifier, images: Images, record: Recording) -> Replay:
    root, calls = classifier.module, dict(enumerate(record.calls))
    given = {at: call.arguments.images for at, call in calls.items()}
    fitting = [x for x in calls if given[x].ndim >= images.ndim and len(given[x]) == len(images)]
    direct = [at for at in fitting if calls[at].is_forward]
    direct.sort(key=lambda at: not _same(given[at], images))
    outer = [at for at in fitting if calls[at].is_outermost and len(calls[at].arguments.leaves) > 1]
    others = next(iter(direct + outer), None)
    if classifier.options.forward_fn is not None:
        return Replay(others=others)
    if direct:
        if calls[direct[0]].scores is None:  # given labels, it may have returned only a loss
            return Replay(direct[0])
        number = sum(call.is_forward for call in record.calls[: direct[0]])
        return Replay(number, number, is_exact=True)
    if not calls and not any(isinstance(each, torch.jit.ScriptModule) for each in root.modules()):
        return Replay()
    if calls and not any(call.is_forward for call in calls.values()):
        if others is not None and not _binds(root, calls[others].arguments):
            others = None
        for source in (None, *fitting):
            if _feeds_alike(classifier, Replay(source, others).arguments(images, record), record):
                return Replay(source, others)
    raise SetupError(
        "REXCallback cannot confirm that forward, given the batch's images, sees them as the "
        f"model does in the validation step. {FORWARD_FN_FIX}"
    )


def _binds(root: torch.nn.Module, arguments: Arguments) -> bool:
    args, kwargs = arguments.shape
    with suppress(TypeError):
        inspect.Signature(parameters_of(root)).bind(*args, **kwargs)
        return True
    return False


def _feeds_alike(classifier: Classifier, arguments: Arguments, record: Recording) -> bool:
    """The step bypasses forward. Given these, does forward feed the first weights the same?"""
    root, network = classifier.module, record.calls[-1]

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
        for each in again.calls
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
