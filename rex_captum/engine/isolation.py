"""Lets REX call a model in eval mode and leave no trace on it or on global state."""

import pickle
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import nn

from .trace import Lineage, Trace

_users_default: ContextVar[torch.device | None] = ContextVar("users_default", default=None)


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Puts back the global generators of Python, NumPy and torch. It is also `host_by_default`."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        kind = device.type if devices else "cuda"
        with host_by_default(), torch.random.fork_rng(devices, device_type=kind):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def host_by_default() -> Iterator[None]:
    """Our own tensors and generators are on the CPU, whatever the user's default device is."""
    if (users := torch.get_default_device()).type == "cpu":
        yield
        return
    token = _users_default.set(users)
    try:
        with torch.device("cpu"):
            yield
    finally:
        _users_default.reset(token)


def seed_all(seed: int, device: torch.device) -> None:
    """Seeds the generators that `random_state_kept` puts back."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def random_state(device: torch.device) -> bytes:
    """Changes with any draw from the global generators."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return pickle.dumps([random.getstate(), np.random.get_state(), *(s.numpy() for s in states)])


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
        self.owner = id(getattr(forward, "module", forward))  # which its wrappers share
        self._undo = ExitStack()
        self._adopted: set[int] = set()
        self._buffers: list[tuple[nn.Module, str, torch.Tensor]] = []
        self._has_run = False
        self.lineage = Lineage()  # of the first call's output
        self.is_compiled = hasattr(forward, "_torchdynamo_orig_callable")

    def __enter__(self) -> "IsolatedModel":
        self._undo.enter_context(random_state_kept(self.device))
        self._undo.enter_context(torch.no_grad())
        # Or a training step around us would reuse casts of the weights that have no gradients.
        self._undo.callback(torch.clear_autocast_cache)
        self._undo.callback(_restore_buffers, self._buffers)
        for owner in (self._forward, getattr(self._forward, "__self__", None)):
            if isinstance(owner, nn.Module):
                self._adopt(owner)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def __call__(self, batch: torch.Tensor, *args: Any) -> Any:
        with _users_default.get() or nullcontext():
            return self._forward(batch, *args) if self._has_run else self._traced(batch, *args)

    def _traced(self, batch: torch.Tensor, *args: Any) -> Any:
        """The first call, which also finds the modules."""
        trace, thread = Trace(batch), threading.get_ident()

        def adopt(module: nn.Module, given: tuple[Any, ...]) -> None:
            if threading.get_ident() == thread:
                self._adopt(module)
                trace.enters(module, given)

        if isinstance(owner := getattr(self._forward, "__self__", None), nn.Module):
            trace.enters(owner, ())  # no hook sees a forward that is called by name
        with uncompiled(), nn.modules.module.register_module_forward_pre_hook(adopt), trace:
            output = self._forward(batch, *args)
        self._has_run, self.lineage = True, trace.lineage(output)
        return output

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
                    self._buffers.append((module, name, buffer.clone()))


def _restore_buffers(saved: list[tuple[nn.Module, str, torch.Tensor]]) -> None:
    """Writing to an unchanged buffer would break a backward pass that is still to come."""
    for device in {before.device for *_, before in saved}:
        pairs = [(getattr(x, name), before) for x, name, before in saved if before.device == device]
        true = torch.ones((), dtype=torch.bool, device=device)
        changed = [(x != y).any() if x.shape == y.shape else true for x, y in pairs]
        # In one list, since each comparison by itself would wait for the device.
        for now, before in compress(pairs, torch.stack(changed).tolist()):
            now.resize_as_(before).copy_(before)
