"""Rankings that replace responsibility: a preset, a function or a ready map."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .arguments import checked_ranking
from .config import REXConfig
from .oracle import Oracle
from .removal_attribution import RemovalAttribution
from .run import Call


def ranked_elsewhere(
    ranking: Any, oracle: Oracle, call: Call, config: REXConfig
) -> tuple[Tensor | None, int]:
    """Maps of shape (N, *spatial), and the passes that a preset spent on each."""
    if ranking is None:
        return None, 0
    spent = 0
    if isinstance(ranking, str):
        ranking, spent = _by_preset(ranking, oracle, call, config)
    elif callable(ranking):
        with torch.inference_mode(False), torch.enable_grad():  # it may well use gradients
            targets = torch.tensor(oracle.targets, device=oracle.images.device)
            columns = targets.clamp(max=oracle.head.outputs - 1)  # a single output is target 0
            ranking = ranking(oracle.images.clone(), columns)
    return checked_ranking(ranking, oracle.images), spent


def _by_preset(name: str, oracle: Oracle, call: Call, config: REXConfig) -> tuple[Any, int]:
    passes = 0

    def counted(batch: Tensor, *extras: Any) -> Any:
        nonlocal passes
        passes += len(batch)
        return oracle.model(batch, *extras)

    if config.max_passes is not None:  # two are spent already
        config = replace(config, max_passes=max(config.max_passes - 2, 2))
    maps = RemovalAttribution.preset(name, counted, config).attribute(**vars(call))
    return maps, -(-passes // len(oracle.images))
