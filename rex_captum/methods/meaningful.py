"""Meaningful perturbation (Fong and Vedaldi, 2017), the one method here that needs gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..behavior import Loss, measure
from ..config import REXConfig
from ..engine.oracle import Oracle
from ..engine.superpixels import for_summary
from ..removal import Blur, Fill, Removal
from .base import Method
from .call import Call, open_oracle, progress

LEARNING_RATE = 0.1


class MeaningfulPerturbation(Method):
    """Learns a small, smooth region whose removal takes the target's probability away.

    Args:
        forward_func: A differentiable model.
        removal: One that does not depend on the mask. By default `baselines`, or else a blur.
        size: The weight of the share of the image that is removed.
        smoothness: The weight of the mask's total variation.
        jitter: The largest random shift, as a share of the side, against adversarial masks.
        steps: Steps of gradient descent, each one pass forward and back.
        config: As for `RemovalAttribution`.
    """

    default_removal = Blur()

    def __init__(
        self,
        forward_func: Callable[..., Any],
        removal: Removal | str | None = None,
        size: float = 2.0,
        smoothness: float = 2.0,
        jitter: float = 0.02,
        steps: int = 100,
        config: REXConfig | None = None,
    ) -> None:
        super().__init__(forward_func, config, removal)
        _require_fill(self.removal)
        self.size, self.smoothness, self.jitter = size, smoothness, jitter
        self.steps = min(steps, (self.config.max_passes or steps + 2) - 2)

    @contextmanager
    def _open(self, call: Call) -> Iterator[Oracle]:
        removal = self._removal_for(call)
        with (
            torch.inference_mode(False),
            open_oracle(self.forward_func, self.config, call, removal, for_summary) as oracle,
        ):
            yield oracle

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        _require_fill(oracle.masker.removal)
        everything = torch.arange(len(oracle.images), device=oracle.images.device)
        # A backward pass needs several times the memory.
        batches = everything.split(max(oracle.runner.sizes.most // 4, 1))
        for rows in progress(batches, oracle, show_progress):
            yield from zip(rows.tolist(), self._learn(oracle, rows).cpu().numpy(), strict=True)

    @torch.enable_grad()
    def _learn(self, oracle: Oracle, rows: Tensor) -> Tensor:
        """How far each cell is removed, from 0 to 1."""
        assert oracle.masker.fill is not None
        images, fill = oracle.images[rows], oracle.masker.fill[rows % len(oracle.masker.fill)]
        axes, spatial = tuple(range(2, images.ndim)), images.shape[2:]
        # In logs, so that a target with a tiny probability has one to lose as well.
        odds = [oracle.ends[row][0].odds for row in rows.tolist()]
        whole = torch.nn.functional.logsigmoid(torch.tensor(odds, device=rows.device))
        removed = torch.full((len(rows), oracle.superpixels.grid.size), 0.5, device=rows.device)
        optimizer = torch.optim.Adam([removed.requires_grad_()], LEARNING_RATE)
        rng = np.random.default_rng(self.config.seed)
        for step in range(self.steps):
            mask = oracle.superpixels.expand(removed, rows)[:, None]
            reach = [round(self.jitter * length) for length in spatial]
            shift = [int(rng.integers(-most, most + 1)) for most in reach]
            faded = torch.lerp(images, fill, mask.roll(shift, axes).to(images.dtype))
            scores = oracle.runner.scores(faded, rows)
            log_probability = measure(Loss(), oracle.reader, scores, rows)
            if not log_probability.requires_grad:
                raise ValueError(
                    "Meaningful perturbation needs gradients, and the model's output has none. "
                    "Use a preset that only calls the model, such as 'rise'."
                )
            gain = log_probability - whole
            left = gain.clamp(max=0).exp() + gain.clamp(min=0)
            variation = sum(_mean(mask.diff(dim=x).square()) for x in axes if mask.size(x) > 1)
            loss = left + self.size * _mean(mask) + self.smoothness * variation
            (removed.grad,) = torch.autograd.grad(loss.sum(), removed)  # none for the weights
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / self.steps)
            optimizer.step()
            removed.detach().clamp_(0, 1)
        return removed.detach()


def _require_fill(removal: Removal | None) -> None:
    if not isinstance(removal, Fill | None):
        raise ValueError(
            f"Meaningful perturbation fades pixels out, which {removal!r} cannot do, "
            "since it depends on the mask. Use a blur, noise or a constant."
        )


def _mean(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)
