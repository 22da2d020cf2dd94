"""REX as a Captum attribution method."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from captum.attr import PerturbationAttribution
from captum.log import log_usage
from torch import Tensor

from . import algorithm
from .arguments import checked_ranking
from .config import REXConfig
from .judge import Judge, Search
from .results import ExplanationSet
from .run import Run


class REX(PerturbationAttribution):
    """Ranks pixels by causal responsibility, and finds regions that each keep the label alone.

    Args:
        forward_func: Any callable from a batch of images to logits or probabilities: alone,
            first in a tuple, or as a Hugging Face output. It runs in eval mode.
        config: The settings. The defaults suit most classifiers.
    """

    def __init__(self, forward_func: Callable[..., Any], config: REXConfig | None = None) -> None:
        super().__init__(forward_func)
        if not isinstance(config, REXConfig | None):
            raise TypeError(f"config must be a REXConfig, not {type(config).__name__}.")
        self.config = config or REXConfig()

    @property
    def multiplies_by_inputs(self) -> bool:
        return False

    @classmethod
    def get_name(cls) -> str:
        return "REX"

    @log_usage()
    def attribute(
        self,
        inputs: Tensor | tuple[Tensor],
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Tensor | tuple[Tensor] | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
    ) -> Tensor | tuple[Tensor]:
        """Each pixel's responsibility, from 0 to 1, shaped like `inputs`.

        Args:
            inputs: Float images, (N, C, H, W), alone or in a tuple.
            baselines: What replaces a removed pixel: a number, or a tensor that broadcasts to
                `inputs`. The default, 0, is grey in a normalised image.
            target: A class, or one for each image. Unlike elsewhere in Captum, None means the
                predicted class. For any other class, the map shows what keeps its probability up.
            additional_forward_args: Passed on to the model. Tensors have one row for each image.
            feature_mask: Integer ids of segments, each kept or removed whole.
            perturbations_per_eval: If given, a model call holds at most this many times N images.
            show_progress: Show a progress bar.
        """
        with Run(
            self.forward_func,
            self.config,
            inputs,
            baselines,
            target,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
        ) as run:

            def start(image: int, judge: Judge) -> Search[np.ndarray]:
                return algorithm.attribute(judge, run.oracle.classes, self.config)

            maps = torch.empty(len(run.images), 1, *run.tiling.spatial, dtype=run.images.dtype)
            for image, _, landscape in run.search(start, show_progress):
                maps[image] = run.tiling.to_pixels(landscape.ravel(), image)
        heat = maps.to(run.images.device).expand_as(run.images).contiguous()
        return (heat,) if isinstance(inputs, tuple) else heat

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
            ranking: A ready map, shaped like `inputs` with or without channels, that replaces
                the ranking phase.
        """
        with Run(
            self.forward_func,
            self.config,
            inputs,
            baselines,
            target,
            additional_forward_args,
            feature_mask,
            perturbations_per_eval,
        ) as run:
            tiling = run.tiling
            maps = None if ranking is None else checked_ranking(ranking, run.images)

            def start(image: int, judge: Judge) -> Search[algorithm.Outcome]:
                landscape = None if maps is None else tiling.to_cells(maps[image].numpy(), image)
                classes, areas = run.oracle.classes, tiling.areas(image)
                return algorithm.explain(judge, classes, areas, landscape, self.config)

            # Copied once, since a copy for each image would wait for the device each time.
            images, fill = _on_host(run.images), _on_host(run.fill)
            sets = {}
            for image, judge, (regions, landscape, status) in run.search(start, show_progress):
                sets[image] = ExplanationSet(
                    masks=tiling.to_pixels(tiling.grid.to_array(regions), image),
                    confidences=torch.tensor([judge.readings[r].probability for r in regions]),
                    responsibility=tiling.to_pixels(landscape.astype("f4").ravel(), image)
                    if maps is None
                    else maps[image],
                    target=run.oracle.targets[image],
                    confidence=judge.whole.probability,
                    status=status,
                    passes=judge.passes,
                    config=self.config,
                    image=images[image],
                    fill=fill[image % len(fill)][None],
                )
        return [sets[image] for image in range(len(sets))]


def _on_host(tensor: Tensor) -> Tensor:
    """A copy in a precision that NumPy has."""
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32), copy=True)
