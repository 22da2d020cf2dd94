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

    forward, own = root.forward, vars(root).get("forward")

    @wraps(forward)
    def recorded_forward(*args: Any, **kwargs: Any) -> Any:
        record(root, args, kwargs)
        return forward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(uncompiled())
        # A hook on the root would miss self.forward(x), and see DDP's call with the whole batch.
        vars(root)["forward"] = recorded_forward
        if own is None:
            stack.callback(vars(root).pop, "forward")
        else:
            stack.callback(vars(root).update, forward=own)
        for module in list(root.modules())[1:]:
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        yield calls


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
