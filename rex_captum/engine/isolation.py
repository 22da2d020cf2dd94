"""Lets REX call a model in eval mode and leave no trace on it or on global state."""

import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Puts back the global generators of Python, NumPy and torch."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def uncompiled() -> Iterator[None]:
    """Runs compiled code eagerly, since it would trace our hooks or skip them."""
    if "torch._dynamo" not in sys.modules:  # then nothing is compiled, and it is slow to import
        yield
        return
    with torch.compiler.set_stance("force_eager"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*global hooks on modules")
        yield


class IsolatedModel:
    """A context in which a callable's modules are in eval mode, those hidden in it included."""

    def __init__(self, forward: Callable[..., Any], device: torch.device) -> None:
        self._forward = forward
        self.device = device
        self._undo = ExitStack()
        self._adopted: set[int] = set()
        self.has_run = False
        self.is_compiled = hasattr(forward, "_torchdynamo_orig_callable")

    def __enter__(self) -> "IsolatedModel":
        self._undo.enter_context(random_state_kept(self.device))
        self._undo.enter_context(torch.no_grad())
        for owner in (self._forward, getattr(self._forward, "__self__", None)):
            if isinstance(owner, nn.Module):
                self._adopt(owner)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def __call__(self, *args: Any) -> Any:
        if self.has_run:
            return self._forward(*args)
        with self._finding_modules(), _RefuseTrainingMode():
            output = self._forward(*args)
        self.has_run = True
        return output

    @contextmanager
    def _finding_modules(self) -> Iterator[None]:
        thread = threading.get_ident()

        def adopt(module: nn.Module, _args: object) -> None:
            if threading.get_ident() == thread:
                self._adopt(module)

        with uncompiled(), nn.modules.module.register_module_forward_pre_hook(adopt):
            yield

    def _adopt(self, root: nn.Module) -> None:
        if id(root) in self._adopted:
            return
        for module in root.modules():
            if id(module) in self._adopted:
                continue
            self._adopted.add(id(module))
            if "_orig_mod" in module._modules or module._compiled_call_impl is not None:
                self.is_compiled = True
            # The flag alone: an overridden train() may do what cannot be undone.
            if getattr(module, "training", False):
                module.training = False
                self._undo.callback(setattr, module, "training", True)
            # Quantisation observers update their buffers in eval mode too.
            for name, buffer in module.named_buffers(recurse=False):
                if buffer.layout == torch.strided and not nn.parameter.is_lazy(buffer):
                    self._undo.callback(_restore_buffer, module, name, buffer.clone())


def _restore_buffer(module: nn.Module, name: str, saved: torch.Tensor) -> None:
    buffer = getattr(module, name)
    # Writing to an unchanged buffer would break a backward pass that is still to come.
    if not torch.equal(buffer, saved):
        buffer.resize_as_(saved).copy_(saved)


class _RefuseTrainingMode(TorchFunctionMode):
    """Catches what no hook sees: functional dropout in a module whose forward is called by name."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        drops = kwargs.get("p", 0) > 0 if kwargs.get("training") is True else False
        updates = kwargs.get("training") is True and func is nn.functional.batch_norm
        if drops or (updates and args[1] is not None):
            raise ValueError(
                f"The model runs {func.__name__} in training mode, in a module that REX cannot "
                "reach. Call .eval() on it first, or give REX the module itself."
            )
        return func(*args, **kwargs)
