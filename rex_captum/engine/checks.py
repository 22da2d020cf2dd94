"""A few passes at the start of a call, so that the model is checked and not trusted."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .batching import Runner, Sizes, is_out_of_memory
from .isolation import random_state, uncompiled
from .model import SHARED_ARGUMENT_FIX, Model
from .tensors import take
from .trace import HALF_TYPES

LARGEST_FIXED_BATCH = 256
# How far two answers may differ, as a share of the scores' size: in full and in half precision.
# Other batch sizes use other kernels, which round differently.
# So does TorchScript after its first calls, and TF32 has only ten bits.
REPEAT_TOLERANCE = 3e-3, 0.02
COMPANY_TOLERANCE = 0.01, 0.15
LAYOUT_TOLERANCE = 2e-5
# A draw need not change the answer each time, so a model that draws is asked more often.
REPEATS_IF_IT_DRAWS, TOLERANCE_IF_IT_DRAWS = 24, (1e-4, 0.02)
SWITCHED_OFF = 1e4  # a score of this size only marks a class as impossible
_examined: ContextVar[dict[object, Any] | None] = ContextVar("examined", default=None)


@contextmanager
def checked_once() -> Iterator[None]:
    """For work in which models do not change. Each is examined once for each kind of input."""
    known = _examined.get()
    token = _examined.set({} if known is None else known)
    try:
        yield
    finally:
        _examined.reset(token)


def examine(model: Model, pair: Tensor, shape: torch.Size, batch_size: int) -> Runner:
    """A runner that suits the model. It raises if the same image can get different answers.

    Args:
        pair: The first image, whole and mostly removed.
        shape: That of the inputs.
    """
    known, owner = _examined.get(), model.isolated.owner
    key = owner, pair.shape, pair.dtype, pair.device, model.kind, model.has_rows, batch_size
    if known and key in known:
        return Runner(model, *known[key])
    with uncompiled():
        trial = _Trial(model, pair)
        least, whole = trial.smallest_batch(shape, batch_size)
        most = max(batch_size, least)
        mixed = trial.mixed(2 * least, shape[0]) if 2 * least <= most else None
        if mixed is None:
            most, mixed = least, trial.scores(least, wholes=1)
        trial.refuse_inconstancy(whole, mixed)
        channels_last = trial.takes_channels_last(mixed)
    sizes = Sizes(least, most, few=model.isolated.is_compiled or pair.is_cuda)
    if known is not None:
        known[key] = sizes, channels_last
    return Runner(model, sizes, channels_last)


class _Trial:
    def __init__(self, model: Model, pair: Tensor) -> None:
        self.model, self.pair = model, pair

    def scores(self, size: int, wholes: int) -> Tensor:
        return self.read(self.output(size, wholes), size)

    def output(self, size: int, wholes: int) -> object:
        rows = (torch.arange(size, device=self.pair.device) >= wholes).long()
        return self.model.output(take(self.pair, rows), torch.zeros_like(rows))

    def read(self, output: object, size: int) -> Tensor:
        images = torch.zeros(size, dtype=torch.long, device=self.pair.device)
        scores = self.model.kind.steady(self.model.scores(output, images))
        return scores.to("cpu", copy=True).double()

    def takes(self, size: int) -> bool:
        with suppress(Exception):
            self.output(size, size)
            return True
        return False

    def smallest_batch(self, shape: torch.Size, batch_size: int) -> tuple[int, Tensor]:
        """Its size and scores. An export takes one size only, which its error usually names."""
        try:
            output, size = self.output(1, 1), 1
        except Exception as error:
            if is_out_of_memory(error) or self.takes(1):
                raise
            named = [int(each) for each in re.findall(r"\b\d+\b", str(error))]
            guesses = {size for size in (2, shape[0], *named) if 1 < size <= LARGEST_FIXED_BATCH}
            size = next(filter(self.takes, [*sorted(guesses), batch_size]), 0)
            if not size:
                self.explain_failure(error, shape)
                raise
            output = self.output(size, size)
        return size, self.read(output, size)

    def mixed(self, size: int, images: int) -> Tensor | None:
        """The scores of both images in one batch, or None if the model takes none so large."""
        try:
            output = self.output(size, 1)
        except Exception as error:
            if not is_out_of_memory(error) and self.takes(size):
                raise
            if self.model.has_rows and images > size and self.takes(images):
                self.explain_failure(error, self.pair.shape)
            return None
        return self.read(output, size)

    def takes_channels_last(self, mixed: Tensor) -> bool:
        """Convolutions on a CPU are faster so, but some models fail or answer otherwise."""
        isolated, pair = self.model.isolated, self.pair
        is_usual = pair.is_cpu and pair.ndim == 4 and self.model.channel_axis == 1
        if is_usual and isolated.lineage.convolves and not isolated.is_compiled:
            with suppress(Exception):
                other = _Trial(self.model, pair.contiguous(memory_format=torch.channels_last))
                return not _differ(mixed, other.scores(len(mixed), wholes=1), LAYOUT_TOLERANCE)
        return False

    def explain_failure(self, error: Exception, shape: torch.Size) -> None:
        if self.model.has_rows and "size" in str(error):
            raise ValueError(f"The model fails: {error}. {SHARED_ARGUMENT_FIX}") from error
        if len(shape) != 4:
            raise ValueError(
                f"The model fails on inputs of shape {tuple(shape)}, which REX takes as signals "
                "(N, C, L) or volumes (N, C, D, H, W). Images need (N, C, H, W): add the batch "
                f"with images[None], or a grey channel with images[:, None]. ({error})"
            ) from error

    def refuse_inconstancy(self, whole: Tensor, mixed: Tensor) -> None:
        is_half = self.model.isolated.lineage.precision in HALF_TYPES
        before = random_state(self.pair.device)
        removed = self.scores(len(whole), wholes=0)
        draws = random_state(self.pair.device) != before
        tolerance = (TOLERANCE_IF_IT_DRAWS if draws else REPEAT_TOLERANCE)[is_half]
        for _ in range(REPEATS_IF_IT_DRAWS if draws else 1):
            if _differ(mixed, self.scores(len(mixed), wholes=1), tolerance):
                raise ValueError(
                    "The model gives different answers for the same image, so any explanation "
                    "would be luck. If it was traced or exported, call .eval() first and do that "
                    "again. Otherwise switch off its random layers, or reset any state that it "
                    "keeps between calls."
                )
        alone = torch.stack([whole[0], removed[0] if len(mixed) > 1 else whole[0]])
        if _differ(alone, mixed[[0, -1]], COMPANY_TOLERANCE[is_half]):
            raise ValueError(
                "The model's answer for an image depends on the rest of its batch, or on earlier "
                "calls. Look for batch norm without running statistics, or a mean, maximum or "
                "softmax over the batch's axis. REXConfig(batch_size=1) explains its answers for "
                "images that come alone."
            )


def _differ(first: Tensor, second: Tensor, tolerance: float) -> bool:
    size = float(first.abs().where(first.abs() < SWITCHED_OFF, 0).max())
    return not torch.allclose(first, second, tolerance, tolerance * size + 1e-7, equal_nan=True)
