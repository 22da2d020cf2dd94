"""Captum's interface, which all our methods share."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from captum.attr import PerturbationAttribution
from captum.log import log_usage
from torch import Tensor

from ..config import REXConfig, checked_config
from ..engine.oracle import Oracle
from ..removal import Removal, checked_removal
from .call import Call


class Method(PerturbationAttribution):
    """A method says how to open its oracle, and how to get each image's value for each cell."""

    default_removal: Removal | None = None  # where the user gives no removal and no baselines

    def __init__(
        self,
        forward_func: Callable[..., Any],
        config: REXConfig | None,
        removal: Removal | str | None,
    ) -> None:
        super().__init__(forward_func)
        self.config, self.removal = checked_config(config), checked_removal(removal)

    @property
    def multiplies_by_inputs(self) -> bool:
        return False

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
        """Each pixel's value, shaped like `inputs`. For REX, its responsibility from 0 to 1.

        Args:
            inputs: Float images (N, C, H, W), signals or volumes, alone or in a tuple.
            baselines: What replaces a removed pixel: a number, or a tensor that broadcasts to
                `inputs`. The default, 0, is grey in a normalised image.
            target: A class or a `rex_captum.targets` object, or one for each image. Unlike
                elsewhere in Captum, None means the predicted class. For any other class, the map
                shows what keeps its probability up.
            additional_forward_args: Passed on to the model. Tensors have one row for each image.
            feature_mask: Integer ids of segments, each kept or removed whole.
            perturbations_per_eval: If given, a model call holds at most this many times N images.
            show_progress: Show a progress bar.
        """
        options = additional_forward_args, feature_mask, perturbations_per_eval, show_progress
        with self._open(Call(inputs, baselines, target, *options)) as oracle:
            maps = self.maps(oracle, show_progress).to(oracle.images.device)
        heat = oracle.runner.model.laid_out(maps.expand_as(oracle.images)).contiguous()
        return (heat,) if isinstance(inputs, tuple) else heat

    def maps(self, oracle: Oracle, show_progress: bool) -> Tensor:
        """Each pixel's value on the CPU: (N, 1, *spatial)."""
        images, superpixels = oracle.images, oracle.superpixels
        maps = torch.empty(len(images), 1, *superpixels.spatial, dtype=images.dtype)
        for image, values in self._cell_values(oracle, show_progress):
            maps[image] = superpixels.to_pixels(values.ravel(), image)
        return maps

    def _removal_for(self, call: Call) -> Removal | None:
        use_default = self.removal is None and call.baselines is None
        return self.default_removal if use_default else self.removal

    def _open(self, call: Call) -> AbstractContextManager[Oracle]:
        raise NotImplementedError

    def _cell_values(self, oracle: Oracle, show_progress: bool) -> Iterable[tuple[int, np.ndarray]]:
        raise NotImplementedError
