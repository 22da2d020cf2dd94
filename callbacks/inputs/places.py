"""Where a batch's images stand in their dataset, if the loader's order tells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytorch_lightning.utilities import CombinedLoader
from torch.utils.data import BatchSampler, DistributedSampler, SequentialSampler


class Place(NamedTuple):
    loader: int
    of: int  # the dataset's length, since a place in another dataset is another example
    row: int

    def __str__(self) -> str:
        return f"image {self.row} of loader {self.loader}"


class Places:
    """For one validation run. It never iterates a loader, which would move the random state."""

    def __init__(self, trainer: Any) -> None:
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        self.loaders = CombinedLoader(loaders).flattened
        self._orders = list(map(_order, self.loaders))

    def of(self, loader: int, batch_index: int, count: int) -> Sequence[Place | None]:
        if (order := self._orders[loader]) is not None:
            size = self.loaders[loader].batch_sampler.batch_size
            rows = order[batch_index * size : (batch_index + 1) * size]
            if len(rows) == count:  # or collating has dropped or added some
                return [Place(loader, len(self.loaders[loader].dataset), int(row)) for row in rows]
        return [None] * count

    def knows(self, place: Place | None) -> bool:
        """Whether this run can tell when that place comes."""
        if place is None or place.loader >= len(self._orders):
            return False
        is_ordered = self._orders[place.loader] is not None
        return is_ordered and len(self.loaders[place.loader].dataset) == place.of


def _order(loader: Any) -> Sequence[int] | None:
    batches = getattr(loader, "batch_sampler", None)
    if type(batches) is not BatchSampler or not getattr(loader, "in_order", True):
        return None
    sampler = batches.sampler
    if type(sampler) is SequentialSampler:
        return range(len(sampler))
    # A distributed sampler shuffles, if at all, with a generator of its own.
    return list(sampler) if type(sampler) in (DistributedSampler, list, range) else None
