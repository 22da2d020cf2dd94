"""Maps that stand in for the responsibility ranking: a preset, a function or a ready map."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.oracle import Oracle
from .arguments import checked_ranking
from .call import Call
from .removal_attribution import RemovalAttribution


def given_maps(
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
            everything = torch.arange(len(oracle.images), device=oracle.images.device)
            _, columns = oracle.reader.outputs(oracle.whole_scores, everything)
            ranking = ranking(oracle.images.clone(), columns)
    return checked_ranking(ranking, oracle.images), spent


def _by_preset(name: str, oracle: Oracle, call: Call, config: REXConfig) -> tuple[Any, int]:
    passes = 0

    def counted(batch: Tensor, *extras: Any) -> Any:
        nonlocal passes
        passes += len(batch)
        return oracle.runner.model(batch, *extras)

    if config.max_passes is not None:  # two are spent already
        config = replace(config, max_passes=max(config.max_passes - 2, 2))
    maps = RemovalAttribution.preset(name, counted, config).attribute(**vars(call))
    return maps, -(-passes // len(oracle.images))
