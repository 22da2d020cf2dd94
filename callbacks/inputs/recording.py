"""Records what a validation step really gives the model, and what it gets back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rex_captum.engine import plain, uncompiled
from rex_captum.loading.datasets import checksums
from rex_captum.methods import digest_of

from .arguments import Arguments
from .classifier import size_of


class CallKey(NamedTuple):
    """Calls of forward are numbered apart, since most steps are recorded with no others."""

    is_forward: bool
    number: int


class Weights:
    """A copy, on the CPU, of those that a step used. Averaging callbacks swap them out again."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._saved = {name: each.to("cpu", copy=True) for name, each in self._current()}
        self._sums = self._summed()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Writes back those that have changed since, and afterwards undoes that to the bit."""
        with ExitStack() as undo:
            for name, tensor in self._current() if self._summed() != self._sums else ():
                saved, now = self._saved.get(name), tensor.cpu()
                if saved is not None and saved.shape == now.shape and not torch.equal(saved, now):
                    undo.callback(tensor.copy_, now.clone())
                    tensor.copy_(saved)
            yield

    def _summed(self) -> list[int]:
        """Tells of a change, with one wait for the device and no copy from it."""
        sums = [checksums(x.reshape(1, -1)) for _, x in self._current() if x.is_floating_point()]
        return torch.cat([each.to(sums[0].device) for each in sums]).tolist() if sums else []

    def _current(self) -> Iterator[tuple[str, Tensor]]:
        for name, each in (*self._module.named_parameters(), *self._module.named_buffers()):
            if each.layout == torch.strided and not nn.parameter.is_lazy(each):
                yield name, each.detach()


@dataclass
class RecordedCall:
    module: nn.Module
    arguments: Arguments
    is_outermost: bool
    scores: Tensor | None = None  # for calls of forward

    @cached_property
    def scale(self) -> float:
        return 0.0 if self.scores is None else size_of(self.scores)


@dataclass
class Recording:
    """What one step did.

    Args:
        count: The number of images in the batch.
        looks_inside: Also watch submodules and operations, which is slower.
        wants_weights: Copy the weights as the model is first called.
    """

    count: int
    looks_inside: bool = True
    wants_weights: bool = False
    # Of forward, and of submodules up to the first that has weights.
    calls: dict[CallKey, RecordedCall] = field(default_factory=dict)
    features: list[Tensor] = field(default_factory=list)  # what linear layers were given
    matrices: list[Tensor] = field(default_factory=list)  # all that had a row for each image
    weights: Weights | None = None


@contextmanager
def recording(root: nn.Module, record: Recording) -> Iterator[None]:
    reached_weights, depth = False, 0

    def enter(module: nn.Module, args: Any, kwargs: Any) -> RecordedCall | None:
        nonlocal reached_weights, depth
        depth += 1
        if record.wants_weights and record.weights is None:
            record.weights = Weights(root)
        if isinstance(module, nn.Linear) and args and args[0].ndim == 2:
            record.features.append(plain(args[0]).detach().clone())
        if module is not root and reached_weights:
            return None
        reached_weights |= module is not root and any(True for _ in module.parameters(False))
        if (arguments := Arguments.of(module, args, kwargs, record.count)) is None:
            return None
        key = CallKey(module is root, sum(x.is_forward == (module is root) for x in record.calls))
        return record.calls.setdefault(key, RecordedCall(module, arguments, depth == 1))

    def before(*call: Any) -> None:  # whatever a hook returns would replace the arguments
        enter(*call)

    def leave(*_: Any) -> None:
        nonlocal depth
        depth -= 1

    forward = root.forward

    def recorded_forward(*args: Any, **kwargs: Any) -> Any:
        call = enter(root, args, kwargs)
        output = forward(*args, **kwargs)
        leave()
        if call is not None:
            with suppress(TypeError, ValueError):  # it may give a loss, or features
                shape = record.count, *call.arguments.images.shape[1:]
                call.scores = plain(digest_of(output, shape)).detach().clone()
        return output

    with ExitStack() as stack:
        # A hook on the root would miss self.forward(x).
        stack.callback(_override(root, "forward", recorded_forward))
        if record.looks_inside or getattr(root, "_compiler_ctx", None):
            stack.enter_context(uncompiled())
        if record.looks_inside:
            for module in list(root.modules())[1:]:
                if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                    stack.enter_context(module.register_forward_hook(leave))
            stack.enter_context(_Matrices(record))
        yield


def record_next_step(root: nn.Module, name: str, record: Recording) -> None:
    """Fills `record` during the next call of the step. Nothing that runs around it gets in."""
    step = getattr(root, name)

    def recorded_step(*args: Any, **kwargs: Any) -> Any:
        undo()  # first, so that several callbacks' overrides come off in order
        with recording(root, record):
            return step(*args, **kwargs)

    undo = _override(root, name, recorded_step)


class _Matrices(TorchFunctionMode):
    """A step's predictions may come of any arithmetic, so all that could be them is kept."""

    def __init__(self, record: Recording) -> None:
        super().__init__()
        self.record = record

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_matrix = isinstance(result, Tensor) and result.ndim == 2 and result.is_floating_point()
        if is_matrix and len(result) == self.record.count and not isinstance(result, nn.Parameter):
            self.record.matrices.append(plain(result).detach().clone())
        return result


def _override(root: nn.Module, name: str, method: Callable[..., Any]) -> Callable[[], object]:
    """Replaces a method on this one module, and returns what undoes that."""
    attributes, own = vars(root), vars(root).get(name)
    attributes[name] = wraps(getattr(root, name))(method)
    return lambda: attributes.pop(name) if own is None else attributes.update({name: own})
