"""Attribution from three choices: a removal, a behavior and a summary."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import behavior as behaviors
from .. import removal as removals
from .. import summaries
from ..behavior import Behavior, measure, require_verdict
from ..config import REXConfig
from ..engine.oracle import Oracle
from ..engine.superpixels import Features, for_summary
from ..removal import Removal
from ..search.grid import to_region
from ..summaries import Game, OfVerdicts, Summary
from .base import Method
from .call import Call, open_oracle, progress
from .meaningful import MeaningfulPerturbation

PARTS: dict[str, tuple[Removal | None, Behavior, Summary]] = {
    "occlusion": (None, behaviors.Output(), summaries.RemoveOne()),
    "permutation": (removals.Permutation(), behaviors.DatasetLoss(), summaries.RemoveOne()),
    "preddiff": (removals.Inpaint(), behaviors.LogOdds(), summaries.RemoveOne()),
    "rise": (None, behaviors.Probability(), summaries.MeanWhenIncluded()),
    "lime": (None, behaviors.Output(), summaries.LinearModel()),
    "shap": (None, behaviors.Output(), summaries.Shapley()),
    "sfl": (None, behaviors.Lead(), summaries.Spectrum()),
}
PRESETS = (*PARTS, "meaningful-perturbation")


class RemovalAttribution(Method):
    """A Captum method made of three parts, each a plain callable.

    Args:
        forward_func: The model, as for `REX`.
        removal: How to remove pixels. None takes `baselines`.
        behavior: What to measure of the model.
        summary: How to turn those measurements into one value for each feature.
        config: Of the settings, superpixel, output, multilabel, batch_size, max_passes and seed.
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        removal: Removal | str | None,
        behavior: Behavior,
        summary: Summary,
        config: REXConfig | None = None,
    ) -> None:
        super().__init__(forward_func, config, removal)
        for name, part in (("behavior", behavior), ("summary", summary)):
            if not callable(part) or isinstance(part, type):
                raise TypeError(f"{name} must be a function or an instance, not {part!r}.")
        if isinstance(summary, OfVerdicts):
            require_verdict(behavior, repr(summary))
        self.behavior, self.summary = behavior, summary

    @classmethod
    def preset(
        cls, name: str, forward_func: Callable[..., Any], config: REXConfig | None = None
    ) -> Method:
        """A known method. Its own removal gives way to `baselines`, if those are passed."""
        check_preset(name)
        if name not in PARTS:
            return MeaningfulPerturbation(forward_func, config=config)
        removal, behavior, summary = PARTS[name]
        method = cls(forward_func, None, behavior, summary, config)
        method.default_removal = removal
        return method

    def _open(self, call: Call) -> AbstractContextManager[Oracle]:
        config = self.config
        if isinstance(self.behavior, behaviors.Output):  # so what the outputs mean does not matter
            config = replace(config, output="logits")
        return open_oracle(self.forward_func, config, call, self._removal_for(call), for_summary)

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        images = list(range(len(oracle.images)))
        pooled = isinstance(self.behavior, behaviors.DatasetLoss)
        groups = [images] if pooled else [[image] for image in images]
        for group in progress(groups, oracle, show_progress):
            values = self._summarise(oracle, group)
            yield from ((image, values) for image in group)

    def _summarise(self, oracle: Oracle, images: list[int]) -> np.ndarray:
        superpixels, limit, passes = oracle.superpixels, self.config.max_passes, 2
        cells = superpixels.cell_of_pixel(images[0])
        if not all(np.array_equal(superpixels.cell_of_pixel(image), cells) for image in images[1:]):
            raise ValueError(
                f"{self.behavior!r} removes the same feature from every image, but feature_mask "
                "differs between them. Give one mask for all."
            )

        def values(masks: np.ndarray) -> np.ndarray:
            nonlocal passes
            passes += len(masks)
            if limit is not None and passes > limit:
                raise ValueError(
                    f"{self.summary!r} needs at least {passes} passes an image, and max_passes is "
                    f"{limit}. Raise that, or use fewer samples or a larger superpixel."
                )
            questions = [(image, region) for region in map(to_region, masks) for image in images]
            measured = oracle.measure(questions, partial(measure, self.behavior)).astype(float)
            return measured.reshape(len(masks), -1).mean(1)

        features = int(cells.max()) + 1
        shape = None if isinstance(superpixels, Features) else superpixels.grid.shape
        game = Game(values, features, shape, np.random.default_rng(self.config.seed))
        summary = np.asarray(self.summary(game), float)
        if summary.size != features:
            raise ValueError(
                f"The summary returns {summary.size} values for {features} features. "
                "It must return one for each."
            )
        return summary


def check_preset(name: str) -> None:
    if name not in PRESETS:
        raise ValueError(f"There is no preset named {name!r}. Choose from {', '.join(PRESETS)}.")
