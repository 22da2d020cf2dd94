"""One call of a method: its checked arguments, its oracle and its searches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..behavior import Behavior, measure
from ..config import REXConfig, checked_count
from ..engine.batching import default_batch_size, keep_activations_on_heap
from ..engine.checks import examine
from ..engine.isolation import IsolatedModel
from ..engine.masking import Masker, Removal
from ..engine.model import Model
from ..engine.oracle import Blanks, Oracle
from ..engine.superpixels import Superpixels, for_search
from ..engine.tensors import is_per_example, only
from ..removal import Constant
from ..search.judge import Ledger, Search
from ..search.scheduler import schedule
from . import arguments
from .arguments import channels_first, checked_channel_axis

T = TypeVar("T")
# Enough images under way to fill a small batch, and few enough to bound the host's memory.
LEAST_WIDTH = 64


@dataclass(frozen=True)
class Call:
    """The arguments of `attribute` or `explain`, as the user gave them.

    Attributes:
        sources: Where an image has a row for each of its targets, the image that each row is.
    """

    inputs: Any
    baselines: Any = None
    target: Any = None
    additional_forward_args: Any = None
    feature_mask: Any = None
    perturbations_per_eval: int | None = None
    show_progress: bool = False
    ranking: Any = None
    earlier: Any = None
    allowance: int | None = None
    sources: Sequence[int] | None = None

    def for_each(self, targets: Sequence[Sequence[Any]]) -> "Call":
        """The call with a row for each of each image's targets."""
        inputs = arguments.checked_inputs(self.inputs)
        if len(targets) != len(inputs):
            raise ValueError(
                f"targets has {len(targets)} entries for {len(inputs)} images. "
                "Give each image a list, which may be empty."
            )
        sources = [image for image, some in enumerate(targets) for _ in some]
        extras = arguments.checked_extras(self.additional_forward_args, len(inputs))
        if not ((ranking := self.ranking) is None or isinstance(ranking, str) or callable(ranking)):
            maps = torch.as_tensor(only(ranking, "ranking"))
            ranking = maps[sources] if len(maps) == len(inputs) else maps
        return replace(
            self,
            inputs=inputs[sources],
            baselines=_rows_of(self.baselines, inputs, sources),
            target=[each for some in targets for each in some],
            additional_forward_args=tuple(x[sources] if is_per_example(x) else x for x in extras),
            feature_mask=_rows_of(self.feature_mask, inputs, sources),
            ranking=ranking,
            sources=sources,
        )


def _rows_of(value: Any, inputs: Tensor, rows: Sequence[int]) -> Any:
    """Those rows of a tensor that has one for each input. Anything else stays as it is."""
    value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    has_rows = isinstance(value, Tensor) and value.ndim == inputs.ndim and len(value) == len(inputs)
    return value[list(rows)] if has_rows else value


@contextmanager
def open_oracle(
    forward: Callable[..., Any],
    config: REXConfig,
    call: Call,
    removal: Removal | None = None,
    make_superpixels: Callable[..., Superpixels] = for_search,
    verdict: Behavior | None = None,
    blanks: Blanks = "each",
) -> Iterator[Oracle]:
    """An oracle that has read every image whole and blank. The model is isolated meanwhile."""
    inputs = arguments.checked_inputs(call.inputs)
    axis = checked_channel_axis(config.channel_axis, tuple(inputs.shape))
    images = inputs.movedim(axis, 1)
    targets = arguments.checked_targets(call.target, len(images))
    extras = arguments.checked_extras(call.additional_forward_args, len(images))
    if removal is not None and call.baselines is not None:
        raise ValueError("baselines and removal both say what replaces a pixel. Give only one.")
    batch_size = config.batch_size or default_batch_size(images.shape[2:], images.device)
    if per_eval := checked_count("perturbations_per_eval", call.perturbations_per_eval):
        batch_size = min(batch_size, per_eval * len(images))
    if images.is_cpu:
        keep_activations_on_heap()
    with IsolatedModel(forward, images.device) as isolated:
        if removal is None:
            baselines = config.baseline if call.baselines is None else call.baselines
            removal = Constant(channels_first(baselines, inputs, axis, "baselines"))
        superpixels = make_superpixels(images, segments_of(call, images, axis), config.superpixel)
        model = Model(isolated, extras, type(targets[0]), images.shape[1:], axis)
        masker = Masker(images, removal, config.seed)
        pair = _test_pair(masker, superpixels)
        runner = examine(model, pair, inputs.shape, batch_size)
        lead = None if verdict is None else partial(measure, verdict)
        yield Oracle(runner, masker, superpixels, targets, config, lead, blanks, call.sources)


def segments_of(call: Call, images: Tensor, channel_axis: int) -> Tensor | None:
    inputs = images.movedim(1, channel_axis)
    feature_mask = channels_first(call.feature_mask, inputs, channel_axis, "feature_mask")
    return arguments.checked_segments(feature_mask, images)


def _test_pair(masker: Masker, superpixels: Superpixels) -> Tensor:
    """The first image, whole and with only its middle kept."""
    grid, first = superpixels.grid, torch.zeros(2, dtype=torch.long, device=masker.images.device)
    cells = grid.to_array([grid.whole, grid.disc(grid.middle, grid.radius(0.1))])
    keep = superpixels.expand(torch.from_numpy(cells).to(masker.images), first)
    return masker(first, keep[:, None])


def search_all(
    oracle: Oracle,
    start: Callable[[int, Ledger], Search[T]],
    show_progress: bool,
    spent: Mapping[int, int],
) -> Iterable[tuple[int, Ledger, T]]:
    """The results of `start(image, ledger)` as they finish, for images with `spent` passes each."""

    def searches() -> Iterator[tuple[int, tuple[Ledger, Search[T]]]]:
        grid, live = oracle.superpixels.grid, oracle.superpixels.live
        for image, passes in spent.items():
            ledger = Ledger(grid, live(image), *oracle.ends[image], passes)
            yield image, (ledger, start(image, ledger))

    results = schedule(searches(), oracle, max(oracle.runner.sizes.most, LEAST_WIDTH), oracle.ahead)
    return progress(results, oracle, show_progress, len(spent))


def progress(
    work: Iterable[T], oracle: Oracle, show: bool, total: int | None = None
) -> Iterable[T]:
    """Images finish together, near the end, so the passes show that the work goes on."""
    bar, runner = tqdm(work, "REX", total, leave=False, miniters=0, disable=not show), oracle.runner

    def count() -> None:
        bar.set_postfix_str(f"{runner.passes:,} passes", refresh=False)
        bar.update(0)

    runner.on_call = count
    return bar
