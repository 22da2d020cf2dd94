"""Captum's interface, which all our methods share."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from captum.attr import PerturbationAttribution
from captum.log import log_usage
from torch import Tensor

from ..config import REXConfig, checked_config
from ..engine.oracle import Oracle
from ..removal import BY_NAME, Removal, checked_removal
from ..version import VERSION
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


def provenance(removal: Removal | None, measured: bool, ranking: Any) -> dict[str, Any]:
    """Names the parts that made a set, for its `origin`."""
    names = [name for name, each in BY_NAME.items() if each == removal]
    if removal is None:
        names = ["measured" if measured else "baselines"]
    if ranking is None:
        ranking = "responsibility"
    elif not isinstance(ranking, str):
        ranking = _describe(ranking) if callable(ranking) else "a given map"
    return {
        "removal": names[0] if names else _describe(removal),
        "ranking": ranking,
        "version": VERSION,
    }


def _describe(part: Any) -> str:
    """With a part's numbers, but none of its images, paths or addresses."""
    name = getattr(part, "__name__", type(part).__name__)
    if not is_dataclass(part):
        return name
    values = {each.name: getattr(part, each.name) for each in fields(part)}
    return f"{name}({', '.join(f'{k}={v}' for k, v in values.items() if isinstance(v, Real))})"
