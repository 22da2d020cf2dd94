"""One call of a method: its checked arguments, its oracle and its searches."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tqdm.auto import tqdm

from . import arguments
from .behavior import Reading
from .config import REXConfig
from .grid import Region
from .isolation import IsolatedModel
from .judge import Judge, Search
from .oracle import Oracle, default_batch_size
from .scheduler import schedule
from .tiling import SegmentTiling, Tiling

T = TypeVar("T")
# Enough images under way to fill a small batch, and few enough to bound the host's memory.
LEAST_WIDTH = 64


class Run:
    """A context in which the model is isolated and every image has been read whole and blank."""

    def __init__(
        self,
        forward: Callable[..., Any],
        config: REXConfig,
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        perturbations_per_eval: int | None = None,
    ) -> None:
        self.images = images = arguments.checked_inputs(inputs)
        self.fill = arguments.checked_baselines(baselines, images)
        self._asked = arguments.checked_targets(target, len(images))
        self._output = config.output
        extras = arguments.checked_extras(additional_forward_args, len(images))
        segments = arguments.checked_segments(feature_mask, images)
        self.tiling = (
            Tiling(images.shape[2:], config.superpixel, images.device)
            if segments is None
            else SegmentTiling(segments, config.superpixel, images.device)
        )
        batch_size = config.batch_size or default_batch_size(images.shape[2:], images.device)
        if perturbations_per_eval is not None:
            if not isinstance(perturbations_per_eval, int) or perturbations_per_eval < 1:
                raise ValueError(
                    "perturbations_per_eval must be None or a whole number of at least 1, "
                    f"not {perturbations_per_eval!r}."
                )
            batch_size = min(batch_size, perturbations_per_eval * len(images))
        self._model = IsolatedModel(forward, images.device)
        self.oracle = Oracle(self._model, images, self.fill, extras, self.tiling, batch_size)

    def __enter__(self) -> "Run":
        self._model.__enter__()
        try:
            self._ends = self.oracle.probe(self._asked, self._output)
        except BaseException:
            self._model.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._model.__exit__()

    def search(
        self, start: Callable[[int, Judge], Search[T]], show_progress: bool
    ) -> Iterator[tuple[int, Judge, T]]:
        """Run `start(image, judge)` for every image, and yield results as they finish."""

        passes = 0

        def searches() -> Iterator[tuple[Judge, Search[T]]]:
            for image, (whole, blank) in enumerate(self._ends):
                judge = Judge(self.tiling.grid, self.tiling.live(image), whole, blank)
                yield judge, start(image, judge)

        def read(rows: list[int], regions: list[Region]) -> list[Reading]:
            nonlocal passes
            # Images finish together, near the end, so the passes show that work goes on.
            passes += len(rows)
            bar.set_postfix_str(f"{passes:,} passes", refresh=False)
            bar.update(0)
            return self.oracle.read(rows, regions)

        width = max(self.oracle.batch_size, LEAST_WIDTH)
        with tqdm(
            desc="REX", total=len(self.images), leave=False, miniters=0, disable=not show_progress
        ) as bar:
            for result in schedule(searches(), read, width):
                bar.update()
                yield result
