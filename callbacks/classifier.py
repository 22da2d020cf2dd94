"""A LightningModule as the function that REX explains."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor, nn

from rex_captum import REX, ExplanationSet
from rex_captum.isolation import IsolatedModel
from rex_captum.outputs import scores_of
from rex_captum.run import Run

from .watch import FORWARD_FN_FIX

IMAGES_ON_DEVICE = 128


class Classifier(nn.Module):
    """Runs the module, never its DDP wrapper, in the Trainer's precision."""

    def __init__(
        self,
        module: nn.Module,
        forward_fn: Callable[..., Any] | None,
        precision: Callable[[], AbstractContextManager[Any]],
        make_rex: Callable[[Callable[..., Any]], REX],
    ) -> None:
        super().__init__()
        self.module, self.precision, self.make_rex = module, precision, make_rex
        self.forward_fn = forward_fn
        self.wants_module = forward_fn is not None and _required_arguments(forward_fn) == 2
        self.like = torch.empty(0)  # the device and type of the model's input
        self.classes = 0

    def forward(self, images: Tensor) -> Any:
        images = images.to(self.like.dtype)
        with self.precision():
            if self.forward_fn is None:
                return self.module(images)
            if self.wants_module:
                return self.forward_fn(self.module, images)
            return self.forward_fn(images)

    def check(self, images: Tensor) -> None:
        """Try the model on its first images, so that a wrong setup fails before any training."""
        self.like, images = images.new_empty(0), images[:2].clone()
        try:
            with IsolatedModel(self, images.device) as model:
                self.classes = max(scores_of(model(images), len(images)).shape[1], 2)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"REXCallback could not classify images of shape {tuple(images.shape)}: "
                f"{type(error).__name__}: {error}\n{FORWARD_FN_FIX}"
            ) from error

    def explain(self, images: Sequence[Tensor], show_progress: bool) -> list[ExplanationSet]:
        rex = self.make_rex(self)
        return [
            each
            for batch in self._batches(images)
            for each in rex.explain(batch, show_progress=show_progress)
        ]

    def predict(self, images: Iterable[Tensor]) -> list[int]:
        classes, config = [], self.make_rex(self).config
        for batch in self._batches(images):
            with Run(self, config, batch) as run:
                classes += run.oracle.targets
        return classes

    def _batches(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        # Integer images are masked as floats, and turned back in forward.
        dtype = self.like.dtype if self.like.is_floating_point() else torch.float32
        for _, alike in groupby(images, lambda image: image.shape):
            while chunk := list(islice(alike, IMAGES_ON_DEVICE)):
                yield torch.stack(chunk).to(self.like.device, dtype)


def _required_arguments(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
