"""A LightningModule as the function that REX explains."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rex_captum import REX, ExplanationSet, REXConfig, Verification
from rex_captum.engine import IsolatedModel, scores_of
from rex_captum.removal import Removal
from rex_captum.targets import Target

from .watch import CHECKED_IMAGES, FORWARD_FN_FIX

IMAGES_ON_DEVICE = 128


class Settings(NamedTuple):
    config: REXConfig
    removal: Removal | None
    ranking: str | Callable[[Tensor, Tensor], Tensor] | None


class Classifier(nn.Module):
    """Runs the module, never its DDP wrapper, in the Trainer's precision."""

    def __init__(
        self,
        module: nn.Module,
        forward_fn: Callable[..., Any] | None,
        precision: Callable[[], AbstractContextManager[Any]],
        settings: Settings,
    ) -> None:
        super().__init__()
        self.module, self.precision, self.settings = module, precision, settings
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

    def check(self, images: Tensor) -> Tensor:
        """The scores of the first images, so that a wrong setup fails before any training."""
        self.like, images = images.new_empty(0), images[:CHECKED_IMAGES].clone()
        try:
            with IsolatedModel(self, images.device) as model:
                scores = scores_of(model(images), len(images))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"REXCallback could not classify images of shape {tuple(images.shape)}: "
                f"{type(error).__name__}: {error}\n{FORWARD_FN_FIX}"
            ) from error
        self.classes = max(scores.shape[1], 2)
        return scores

    def explain(self, images: Sequence[Tensor], show_progress: bool) -> list[ExplanationSet]:
        config, removal, ranking = self.settings
        rex = REX(self, config, removal=removal)
        return [
            each
            for batch in self._batches(images)
            for each in rex.explain(batch, show_progress=show_progress, ranking=ranking)
        ]

    def verify(self, trials: Sequence[tuple[Tensor, Tensor, Target]]) -> list[Verification]:
        """Each trial is an image, a stack of masks and a target."""
        config, removal, _ = self.settings
        results: list[Verification] = []
        for batch in self._batches(image for image, _, _ in trials):
            _, masks, targets = zip(*trials[len(results) : len(results) + len(batch)], strict=True)
            results += REX(self, config, removal=removal).verify(batch, masks, target=list(targets))
        return results

    def _batches(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        # Integer images are masked as floats, and turned back in forward.
        dtype = self.like.dtype if self.like.is_floating_point() else torch.float32
        for _, alike in groupby(images, lambda image: image.shape):
            while chunk := list(islice(alike, IMAGES_ON_DEVICE)):
                yield torch.stack(chunk).to(self.like.device, dtype)


def _required_arguments(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
