"""Maps that stand in for the responsibility ranking: a preset, a function or a ready map."""

from dataclasses import replace

import torch
from torch import Tensor

from ..engine.masking import Masker
from ..engine.oracle import Oracle
from ..engine.superpixels import for_summary
from ..engine.target import Condition
from .arguments import checked_ranking
from .call import Call, segments_of
from .removal_attribution import RemovalAttribution


def given_maps(oracle: Oracle, call: Call, removal_given: bool) -> tuple[Tensor | None, int]:
    """Maps of shape (N, *spatial), and the passes that a preset spent on each."""
    if (ranking := call.ranking) is None:
        return None, 0
    model, before = oracle.runner.model, oracle.runner.passes
    with torch.inference_mode(False):  # it may well use gradients
        if isinstance(ranking, str):
            ranking = model.laid_out(_by_preset(oracle, call, removal_given))
        elif callable(ranking):
            everything = torch.arange(len(oracle.images), device=oracle.images.device)
            _, columns = oracle.reader.outputs(oracle.whole_scores, everything)
            if isinstance(oracle.reader, Condition):  # which no column of the output stands for
                columns = columns.new_tensor([each.index for each in oracle.reader.targets])
            with torch.enable_grad():
                ranking = ranking(model.laid_out(oracle.images).clone(), columns)
    spent = -((before - oracle.runner.passes) // len(oracle.images))
    return checked_ranking(ranking, oracle.images, model.channel_axis), spent


@torch.no_grad()
def _by_preset(oracle: Oracle, call: Call, removal_given: bool) -> Tensor:
    if (config := oracle.config).max_passes is not None:  # two are spent already
        config = replace(config, max_passes=max(config.max_passes - 2, 2))
    runner, images, masker = oracle.runner, oracle.images, oracle.masker
    method = RemovalAttribution.preset(call.ranking, runner.model, config)
    if method.default_removal is not None and not removal_given:
        masker = Masker(images, method.default_removal, config.seed)
    segments = segments_of(call, images, runner.model.channel_axis)
    superpixels = for_summary(images, segments, config.superpixel)
    own = Oracle(runner, masker, superpixels, oracle.reader.targets, config)
    return method.maps(own, call.show_progress)
