"""Finds out what a validation step really gives the model, which may not be the batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from rex_captum.engine import IsolatedModel, uncompiled

CHECKED_IMAGES = 2
FORWARD_FN_FIX = (
    "Pass forward_fn=lambda module, images: ..., which takes the batch's images, prepares them "
    "as the validation step does and returns the logits."
)


@dataclass
class Recording:
    # The inputs of forward, and of submodules up to the first that has weights.
    calls: list[tuple[nn.Module, Tensor]] = field(default_factory=list)
    features: list[Tensor] = field(default_factory=list)  # the first rows given to linear layers


@contextmanager
def recording(root: nn.Module, seen: Recording) -> Iterator[None]:
    """Records the inputs of `root.forward` and of its submodules."""
    reached_weights = False

    def record(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal reached_weights
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if not tensors:
            return
        given = max(tensors, key=Tensor.dim).detach()
        if isinstance(module, nn.Linear) and given.ndim == 2:
            seen.features.append(given[:CHECKED_IMAGES].clone())
        if module is root or not reached_weights:
            seen.calls.append((module, given.clone()))
            reached_weights |= module is not root and any(True for _ in module.parameters(False))

    forward = root.forward

    def recorded_forward(*args: Any, **kwargs: Any) -> Any:
        record(root, args, kwargs)
        return forward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(uncompiled())
        # A hook on the root would miss self.forward(x).
        stack.callback(_override(root, "forward", recorded_forward))
        for module in list(root.modules())[1:]:
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        yield


def record_next_step(root: nn.Module, name: str) -> Recording:
    """What the next call of the step will do. Nothing that runs around the step is in it."""
    step, seen = getattr(root, name), Recording()

    def recorded_step(*args: Any, **kwargs: Any) -> Any:
        undo()  # first, so that several callbacks' overrides come off in order
        with recording(root, seen):
            return step(*args, **kwargs)

    undo = _override(root, name, recorded_step)
    return seen


def _override(root: nn.Module, name: str, method: Callable[..., Any]) -> Callable[[], object]:
    """Replaces a method on this one module, and returns what undoes that."""
    attributes, own = vars(root), vars(root).get(name)
    attributes[name] = wraps(getattr(root, name))(method)
    return lambda: attributes.pop(name) if own is None else attributes.update({name: own})


def find_source(
    root: nn.Module,
    images: Tensor,
    calls: list[tuple[nn.Module, Tensor]],
    precision: Callable[[], AbstractContextManager[Any]],
) -> nn.Module | None:
    """The module whose input `forward` must be given, or None if the batch's images will do."""
    direct = [given for module, given in calls if module is root]
    if any(_same(given, images) for given in direct):
        return None
    if direct:
        if direct[0].ndim >= images.ndim and len(direct[0]) == len(images):
            return root
    elif not calls:
        if not any(isinstance(module, torch.jit.ScriptModule) for module in root.modules()):
            return None
    else:
        # The step bypasses forward. Try each tensor seen: does forward then feed the network alike?
        network, expected = calls[-1]
        for source, given in [(None, images), *calls]:
            if given.ndim >= images.ndim:
                with (
                    IsolatedModel(root, given.device) as model,
                    recording(root, replay := Recording()),
                    precision(),
                    suppress(RuntimeError, TypeError),  # forward cannot take this one
                ):
                    model(given.clone())
                if any(each is network and _same(got, expected) for each, got in replay.calls):
                    return source
    raise ValueError(
        "REXCallback cannot confirm that forward, given the batch's images, sees them as the "
        f"model does in the validation step. {FORWARD_FN_FIX}"
    )


def refuse_embedding(scores: Tensor, seen: Recording) -> None:
    """Many modules' forward gives features, which the step then hands to a classifier head."""
    for features in seen.features:
        if features.shape == scores.shape and (features - scores).norm() < 0.02 * scores.norm():
            raise ValueError(
                "forward returns features that the validation step feeds to another layer, "
                f"not class scores. {FORWARD_FN_FIX}"
            )


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first.float(), second.float(), equal_nan=True
    )
