"""REX as a Captum attribution method."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import algorithm
from .behavior import Behavior, require_verdict
from .config import REXConfig
from .judge import Judge, Search
from .method import Method
from .oracle import Oracle
from .ranking import ranked_elsewhere
from .removal import Removal
from .results import ExplanationSet
from .run import Call, open_oracle, search_all
from .user_search import UserSearch


class REX(Method):
    """Ranks pixels by causal responsibility, and finds regions that each keep the label alone.

    Args:
        forward_func: Any callable from a batch of images to logits or probabilities: alone,
            first in a tuple, or as a Hugging Face output. It runs in eval mode.
        config: The settings. The defaults suit most classifiers.
        removal: How to remove pixels, in place of `baselines`. See `rex_captum.removal`.
        behavior: What must stay positive, in place of the target's lead over the other classes.
        search: A search in place of the floodlights. See `rex_captum.user_search`.
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        config: REXConfig | None = None,
        *,
        removal: Removal | str | None = None,
        behavior: Behavior | None = None,
        search: UserSearch | None = None,
    ) -> None:
        super().__init__(forward_func, config, removal)
        if behavior is not None:
            require_verdict(behavior, "REX")
        self.behavior, self.search = behavior, search

    @classmethod
    def get_name(cls) -> str:
        return "REX"

    def explain(
        self,
        inputs: Tensor | tuple[Tensor],
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Tensor | tuple[Tensor] | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        ranking: Any = None,
    ) -> list[ExplanationSet]:
        """A set of explanations for each image. The other arguments are those of `attribute`.

        Args:
            ranking: Replaces the ranking phase: a preset's name, a map shaped like `inputs` with
                or without channels, or a function from (images, targets) to such a map.
        """
        call = Call(
            inputs,
            baselines,
            target,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
            show_progress,
        )
        with self._open(call) as oracle:
            tiling, config = oracle.tiling, self.config
            maps, spent = ranked_elsewhere(ranking, oracle, call, config)

            def start(image: int, judge: Judge) -> Search[algorithm.Outcome]:
                judge.spent = spent
                landscape = None if maps is None else tiling.to_cells(maps[image].numpy(), image)
                areas = tiling.areas(image)
                return algorithm.explain(
                    judge, oracle.head.classes, areas, landscape, config, self.search
                )

            # Copied once, since a copy for each image would wait for the device each time.
            images = _on_host(oracle.images)
            fill = None if oracle.renderer.fill is None else _on_host(oracle.renderer.fill)
            fill = None if fill is None else fill.expand(len(images), *fill.shape[1:])
            sets = {}
            for image, judge, outcome in search_all(oracle, start, show_progress):
                masks = tiling.to_pixels(tiling.grid.to_array(outcome.regions), image)
                landscape = tiling.to_pixels(outcome.landscape.astype("f4").ravel(), image)
                confidences = [judge.readings[region].probability for region in outcome.regions]
                sets[image] = ExplanationSet(
                    masks=masks,
                    confidences=torch.tensor(confidences, dtype=torch.float32),
                    responsibility=landscape if maps is None else maps[image],
                    target=oracle.targets[image],
                    confidence=judge.whole.probability,
                    status=outcome.status,
                    passes=judge.passes,
                    config=config,
                    image=images[image],
                    fill=_seen(oracle, image, masks) if fill is None else fill[image, None],
                )
        return [sets[image] for image in range(len(sets))]

    def _open(self, call: Call) -> AbstractContextManager[Oracle]:
        return open_oracle(
            self.forward_func, self.config, call, self.removal, verdict=self.behavior
        )

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        def start(image: int, judge: Judge) -> Search[np.ndarray]:
            return algorithm.attribute(judge, oracle.head.classes, self.config)

        for image, _, landscape in search_all(oracle, start, show_progress):
            yield image, landscape


def _seen(oracle: Oracle, image: int, masks: Tensor) -> Tensor:
    """What the model saw, where the removal depends on the mask."""
    if not len(masks):
        return _on_host(oracle.images[:0])
    rows = torch.full((len(masks),), image, device=oracle.images.device)
    return _on_host(oracle.renderer(rows, masks[:, None].to(oracle.images)))


def _on_host(tensor: Tensor) -> Tensor:
    """A copy in a precision that NumPy has."""
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32), copy=True)
