"""One call of a method: its checked arguments, its oracle and its searches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm.auto import tqdm

from . import arguments
from .behavior import Behavior
from .config import REXConfig
from .grid import Region
from .isolation import IsolatedModel
from .judge import Judge, Search
from .oracle import Oracle, default_batch_size
from .removal import Constant, Removal
from .renderer import Renderer
from .rule import Reading
from .scheduler import schedule
from .tiling import TilingMaker, for_search

T = TypeVar("T")
# Enough images under way to fill a small batch, and few enough to bound the host's memory.
LEAST_WIDTH = 64


@dataclass(frozen=True)
class Call:
    """Captum's arguments, as the user gave them."""

    inputs: Any
    baselines: Any = None
    target: Any = None
    additional_forward_args: Any = None
    feature_mask: Any = None
    perturbations_per_eval: int | None = None
    show_progress: bool = False


@contextmanager
def open_oracle(
    forward: Callable[..., Any],
    config: REXConfig,
    call: Call,
    removal: Removal | None = None,
    make_tiling: TilingMaker = for_search,
    verdict: Behavior | None = None,
) -> Iterator[Oracle]:
    """An oracle that has read every image whole and blank. The model is isolated meanwhile."""
    images = arguments.checked_inputs(call.inputs)
    targets = arguments.checked_targets(call.target, len(images))
    extras = arguments.checked_extras(call.additional_forward_args, len(images))
    segments = arguments.checked_segments(call.feature_mask, images)
    if removal is None:
        removal = Constant(arguments.checked_baselines(call.baselines, images))
    elif call.baselines is not None:
        raise ValueError("baselines and removal both say what replaces a pixel. Give only one.")
    batch_size = config.batch_size or default_batch_size(images.shape[2:], images.device)
    if (per_eval := call.perturbations_per_eval) is not None:
        if not isinstance(per_eval, int) or per_eval < 1:
            raise ValueError(
                "perturbations_per_eval must be None or a whole number of at least 1, "
                f"not {per_eval!r}."
            )
        batch_size = min(batch_size, per_eval * len(images))
    tiling = make_tiling(images, segments, config.superpixel)
    with IsolatedModel(forward, images.device) as model:
        renderer = Renderer(images, removal, config.seed)
        oracle = Oracle(model, renderer, extras, tiling, batch_size, verdict)
        oracle.probe(targets, config)
        yield oracle


def search_all(
    oracle: Oracle, start: Callable[[int, Judge], Search[T]], show_progress: bool
) -> Iterator[tuple[int, Judge, T]]:
    """Run `start(image, judge)` for every image, and yield results as they finish."""
    passes = 0

    def searches() -> Iterator[tuple[Judge, Search[T]]]:
        for image, (whole, blank) in enumerate(oracle.ends):
            judge = Judge(oracle.tiling.grid, oracle.tiling.live(image), whole, blank)
            yield judge, start(image, judge)

    def read(rows: list[int], regions: list[Region]) -> list[Reading]:
        nonlocal passes
        # Images finish together, near the end, so the passes show that work goes on.
        passes += len(rows)
        bar.set_postfix_str(f"{passes:,} passes", refresh=False)
        bar.update(0)
        return oracle.read(rows, regions)

    with progress(len(oracle.ends), show_progress) as bar:
        for result in schedule(searches(), read, max(oracle.batch_size, LEAST_WIDTH)):
            bar.update()
            yield result


def progress(total: int, show: bool) -> tqdm:
    return tqdm(desc="REX", total=total, leave=False, miniters=0, disable=not show)
