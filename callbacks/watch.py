"""Finds out what a validation step really gives the model, which may not be the batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from rex_captum.isolation import IsolatedModel, uncompiled

Call = tuple[nn.Module, Tensor]  # a module and its first argument

FORWARD_FN_FIX = (
    "Pass forward_fn=lambda module, images: ..., which takes the batch's images, prepares them "
    "as the validation step does and returns the logits."
)


@contextmanager
def recording(root: nn.Module) -> Iterator[list[Call]]:
    """Records calls of `root.forward`, and of submodules up to the first that has weights."""
    calls: list[Call] = []
    reached_weights = False

    def record(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal reached_weights
        first = next((a for a in (*args, *kwargs.values()) if isinstance(a, Tensor)), None)
        if first is not None and (module is root or not reached_weights):
            calls.append((module, first.detach().clone()))
            reached_weights |= module is not root and any(True for _ in module.parameters(False))

    forward = root.forward

    def recorded_forward(*args: Any, **kwargs: Any) -> Any:
        record(root, args, kwargs)
        return forward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(uncompiled())
        stack.callback(
            _override(root, "forward", recorded_forward)
        )  # a hook misses self.forward(x)
        for module in list(root.modules())[1:]:
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        yield calls


def record_next_step(root: nn.Module, name: str) -> list[Call]:
    """A list that the next call of the step fills. Nothing that runs around the step is in it."""
    step, calls = getattr(root, name), list[Call]()

    def recorded_step(*args: Any, **kwargs: Any) -> Any:
        undo()  # first, so that several callbacks' overrides come off in order
        with recording(root) as recorded:
            result = step(*args, **kwargs)
        calls.extend(recorded)
        return result

    undo = _override(root, name, recorded_step)
    return calls


def _override(root: nn.Module, name: str, method: Callable[..., Any]) -> Callable[[], object]:
    """Replaces a method on this one module, and returns what undoes that."""
    attributes, own = vars(root), vars(root).get(name)
    attributes[name] = wraps(getattr(root, name))(method)
    return lambda: attributes.pop(name) if own is None else attributes.update({name: own})


def find_source(
    root: nn.Module,
    images: Tensor,
    calls: list[Call],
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
                    recording(root) as replayed,
                    precision(),
                    suppress(RuntimeError, TypeError),  # forward cannot take this one
                ):
                    model(given.clone())
                if any(module is network and _same(seen, expected) for module, seen in replayed):
                    return source
    raise ValueError(
        "REXCallback cannot confirm that forward, given the batch's images, sees them as the "
        f"model does in the validation step. {FORWARD_FN_FIX}"
    )


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first.float(), second.float(), equal_nan=True
    )
