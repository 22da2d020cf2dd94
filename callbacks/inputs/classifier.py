"""A LightningModule as the function that REX explains."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rex_captum import REX, ExplanationSet, REXConfig, Verification
from rex_captum.engine import IsolatedModel, Task
from rex_captum.methods import MaskTrial, answers_of, joined
from rex_captum.targets import Target

from ..options import Options
from .arguments import Arguments, asked_for, parameters_of, required

T = TypeVar("T")
IMAGES_ON_DEVICE = 128
MOST_BOXES = 3  # of an image, unless a function picks them
# As a share of the scores' size. Batches of another size round differently.
TOLERANCE, HALF_TOLERANCE = 0.01, 0.1


class Answer(NamedTuple):
    scores: Tensor
    is_half: bool
    task: Task


@dataclass(frozen=True)
class ModelInput:
    """An image with its own rows of the model's other arguments.

    Args:
        answers: What the step had that could be its scores for the image.
        is_exact: There is one answer, and it came from the very function that REX calls.
        scale: The size of that function's scores in the whole batch.
        batch: Its part of the loader's batch, where a function picks targets from that.
        detects: The model is a detector.
    """

    arguments: Arguments
    answers: list[Tensor]
    is_exact: bool
    scale: float = 0.0
    batch: Any = None
    detects: bool = False

    @property
    def image(self) -> Tensor:
        return self.arguments.images[0]

    def agrees(self, ours: Answer) -> bool:
        """Whether REX gets the answer that the step got."""
        tolerance, scores = HALF_TOLERANCE if ours.is_half else TOLERANCE, ours.scores.float()
        answers = [each for each in self.answers if each.shape == scores.shape]
        if self.is_exact:  # one image's own score may lie near 0, where rounding is no smaller
            return all(scores.allclose(x, tolerance, tolerance * self.scale) for x in answers)
        return not answers or any(_same_prediction(scores, each, tolerance) for each in answers)

    def showing(self, image: Tensor, channel_axis: int | None) -> "ModelInput":
        """With another image, whose channels are first, and the same other arguments."""
        image, dtype = image[None].movedim(1, channel_axis or 1), self.image.dtype
        image = image.round().clamp(0, 255) if dtype == torch.uint8 else image
        return replace(self, arguments=self.arguments.on(image.to(dtype)))


class _Group(NamedTuple):
    """Inputs that share a call of REX."""

    members: list[int]
    model: nn.Module
    images: Tensor
    rows: Tensor | None


@dataclass
class PassCount:
    """How many images this process has sent through the model."""

    passes: int = 0


@dataclass
class Classifier:
    """Runs the module, never its DDP wrapper, in the Trainer's precision."""

    module: Any
    precision: Callable[[], AbstractContextManager[Any]]
    options: Options
    config: REXConfig
    names: dict[int, str]  # of the classes
    reference: Sequence[Tensor] = ()
    fills: dict[int, float] = field(default_factory=dict)  # by class, for these weights only
    meter: PassCount = field(default_factory=PassCount)  # which copies share

    def answers(self, inputs: Sequence[ModelInput]) -> list[Answer]:
        def work(group: _Group) -> list[Answer]:
            scores, precision, task = answers_of(group.model, self.config, group.images, group.rows)
            return [Answer(row, precision.endswith("16"), task) for row in scores]

        return self._by_group(inputs, work)

    def probabilities(self, inputs: Sequence[ModelInput]) -> list[Tensor]:
        def work(group: _Group) -> Tensor:
            return self._rex(group).predict(group.images, group.rows).probabilities

        return self._by_group(inputs, work)

    def explain(
        self,
        inputs: Sequence[ModelInput],
        show_progress: bool = False,
        targets: Sequence[Sequence[Target]] | None = None,
    ) -> list[Sequence[ExplanationSet]]:
        """For each input, a set for each of its targets. By default these are picked."""

        def work(group: _Group) -> Iterable[Sequence[ExplanationSet]]:
            rex, members = self._rex(group), group.members
            options: dict[str, Any] = {"additional_forward_args": group.rows}
            options |= {"show_progress": show_progress, "ranking": self.options.ranking}
            if targets is not None or self.options.target_fn is not None:
                picked = [targets[at] if targets else self._picked(inputs[at]) for at in members]
                return rex.explain_each(group.images, picked, **options)
            if inputs[members[0]].detects:
                return rex.explain_detections(group.images, max_boxes=MOST_BOXES, **options)
            return [[each] for each in rex.explain(group.images, **options)]

        return self._by_group(inputs, work)

    def verify(
        self, owners: Sequence[ModelInput], trials: Sequence[MaskTrial]
    ) -> list[Verification]:
        def work(group: _Group) -> list[Verification]:
            *_, masks, targets, fills = zip(*[trials[at] for at in group.members], strict=True)
            baselines = None if self.options.removal else joined(fills).movedim(1, axis or 1)
            return self._rex(group).verify(group.images, masks, baselines, targets, group.rows)

        axis = self.config.channel_axis
        return self._by_group([owners[x.owner].showing(x.image, axis) for x in trials], work)

    def _picked(self, each: ModelInput) -> list[Target]:
        assert self.options.target_fn is not None
        (alone,) = self._groups([each])
        with IsolatedModel(alone.model, alone.images.device) as model:
            picked = self.options.target_fn(model(alone.images.clone(), alone.rows), each.batch)
        return list(_flattened(picked))

    def _rex(self, group: _Group) -> REX:
        config, removal = self.config, self.options.removal
        alike = [each for each in self.reference if each.shape == group.images.shape[1:]]
        reference: Any = torch.stack(alike).to(group.images.dtype) if alike else False
        return REX(group.model, config, removal=removal, reference=reference, fills=self.fills)

    def _by_group(
        self, inputs: Sequence[ModelInput], work: Callable[[_Group], Iterable[T]]
    ) -> list[T]:
        results: dict[int, T] = {}
        for group in self._groups(inputs):
            results.update(zip(group.members, work(group), strict=True))
        return [results[at] for at in range(len(inputs))]

    def _groups(self, inputs: Sequence[ModelInput]) -> Iterator[_Group]:
        waiting = list(range(len(inputs)))
        while waiting:
            first = inputs[waiting[0]].arguments
            alike = [at for at in waiting[1:] if first.joins(inputs[at].arguments)]
            members = [waiting[0], *alike[: IMAGES_ON_DEVICE - 1]]
            waiting = sorted(set(waiting) - set(members))
            arguments = Arguments.join([inputs[at].arguments for at in members])
            # Integer images are masked as floats, and turned back for the model.
            images = arguments.images.to(self.module.device)
            images = images if images.is_floating_point() else images.float()
            rows = torch.arange(len(members), device=images.device) if arguments.rows else None
            yield _Group(members, _Forward(self, arguments), images, rows)


def _flattened(picked: Any) -> Iterator[Any]:
    picked = picked.tolist() if hasattr(picked, "tolist") else picked
    if isinstance(picked, Iterable) and not isinstance(picked, str):
        for each in picked:
            yield from _flattened(each)
    elif picked is not None:
        yield picked


class _Forward(nn.Module):
    """Gives each masked image the other arguments of the image that it was made from."""

    def __init__(self, classifier: Classifier, arguments: Arguments) -> None:
        super().__init__()
        self.module, self.forward_fn = classifier.module, classifier.options.forward_fn
        self.precision, self.meter = classifier.precision, classifier.meter
        self.arguments = arguments
        parameters = [] if self.forward_fn is None else parameters_of(self.forward_fn)
        self.wants_module = len(required(parameters)) > 1
        self.wants_module &= not isinstance(self.forward_fn, nn.Module)
        self.wanted = parameters[1 + self.wants_module :]

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Any:
        self.meter.passes += len(images)
        images = images.to(self.arguments.images.dtype)
        if self.forward_fn is None:
            function, (args, kwargs) = self.module, self.arguments.call(images, rows)
        else:
            function = self.forward_fn
            others, kwargs = asked_for(self.wanted, *self.arguments.others(rows))
            args = [*[self.module] * self.wants_module, images, *others]
        with self.precision():
            return function(*args, **kwargs)


def _same_prediction(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    """Either may be logits or probabilities. A near-tie agrees with both of its sides."""
    if len(ours) == 1:
        return bool(_sides(float(ours), tolerance) & _sides(float(theirs), tolerance))
    tops = [each >= each.max() - tolerance * size_of(each) for each in (ours, theirs)]
    return bool(tops[0][theirs.argmax()] or (tops[1][ours.argmax()] and not tops[1].all()))


def _sides(score: float, tolerance: float) -> set[bool]:
    thresholds = (0, 0.5) if 0 <= score <= 1 else (0,)
    return {score + error > each for each in thresholds for error in (-tolerance, tolerance)}


def size_of(scores: Tensor) -> float:
    return float(scores.nan_to_num(0, 0, 0).abs().max()) + 1e-6
