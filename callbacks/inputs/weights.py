"""The weights that a step used. Averaging callbacks swap them out again before REX runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


class Weights:
    """A copy, on the CPU, of a module's parameters and buffers."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._saved = {name: each.to("cpu", copy=True) for name, each in self._current()}

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Writes back those that have changed since, and afterwards undoes that to the bit."""
        with ExitStack() as undo:
            for name, tensor in self._current():
                saved, now = self._saved.get(name), tensor.cpu()
                if saved is not None and saved.shape == now.shape and not torch.equal(saved, now):
                    undo.callback(tensor.copy_, now.clone())
                    tensor.copy_(saved)
            yield

    def _current(self) -> Iterator[tuple[str, Tensor]]:
        for name, each in (*self._module.named_parameters(), *self._module.named_buffers()):
            if each.layout == torch.strided and not nn.parameter.is_lazy(each):
                yield name, each.detach()
