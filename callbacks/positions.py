"""Where validation images stand in their dataset: by the loader's order, or by their content."""

import io
import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning.utilities import CombinedLoader
from torch.utils import data

from rex_captum.loading.datasets import Rows, fingerprints, is_stream

from .selection import Candidate, Position

GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
RowsByContent = dict[str, list[tuple[int, str | None]]]


class Positions:
    """For one validation run. It never iterates a loader, which would move the random state.

    Args:
        read: What is known of each dataset that has been read again, which this adds to.
    """

    def __init__(self, trainer: Any, batch_fn: Any, read: dict[Any, RowsByContent]) -> None:
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        self.loaders, self._read = CombinedLoader(loaders).flattened, read
        self._orders, self._batch_fn = list(map(_order, self.loaders)), batch_fn
        self._rank, self._ranks = trainer.global_rank, trainer.world_size
        self._taken = [0] * len(self.loaders)

    def of(self, loader: int, batch_index: int, count: int) -> Sequence[Position | None]:
        if (order := self._orders[loader]) is not None:
            size = self.loaders[loader].batch_sampler.batch_size
            rows = order[batch_index * size : (batch_index + 1) * size]
            if len(rows) == count:  # or collating has dropped or added some
                return [(loader, len(self.loaders[loader].dataset), int(row)) for row in rows]
        return [None] * count

    def knows(self, position: Sequence[int] | None) -> bool:
        """Whether this run can tell when that position comes."""
        if position is None or position[0] >= len(self._orders):
            return False
        is_ordered = self._orders[position[0]] is not None
        return is_ordered and len(self.loaders[position[0]].dataset) == position[1]

    def next_keys(self, loader: int, count: int) -> range:
        """Where this process's next images stand in the whole pass. DDP's padding is left off."""
        start = self._rank + self._taken[loader] * self._ranks
        self._taken[loader] += count
        stop = start + count * self._ranks
        batches = getattr(self.loaders[loader], "batch_sampler", None)
        if isinstance(getattr(batches, "sampler", None), data.DistributedSampler):
            stop = min(stop, len(self.loaders[loader].dataset))
        return range(start, stop, self._ranks)

    def certain(self, each: Candidate) -> list[Candidate]:
        """It and its copies, with their rows. The data is read only if the order leaves doubt."""
        loader = self.loaders[each.loader]
        if is_stream(loader) or (each.position and loader.collate_fn is data.default_collate):
            return [each]
        if (key := (each.loader, id(loader.dataset))) not in self._read:
            self._read[key] = {}
            with suppress(Exception):  # then its row stays unknown
                self._read[key] = _rows_by_content(loader, self._batch_fn)
        found = self._read[key].get(each.content, [])
        return [replace(each, index=row, file=file) for row, file in found] or [each]


def _order(loader: Any) -> Sequence[int] | None:
    batches = getattr(loader, "batch_sampler", None)
    if type(batches) is not data.BatchSampler or not getattr(loader, "in_order", True):
        return None
    sampler = batches.sampler
    if type(sampler) is data.SequentialSampler:
        return range(len(sampler))
    # A distributed sampler shuffles, if at all, with a generator of its own.
    return list(sampler) if type(sampler) in (data.DistributedSampler, list, range) else None


def _rows_by_content(loader: Any, batch_fn: Callable[[Any], Any] | None) -> RowsByContent:
    _Inspector(io.BytesIO()).dump(loader.dataset)
    options = {"num_workers": loader.num_workers, "collate_fn": loader.collate_fn}
    rows, found = Rows(data.DataLoader(loader.dataset, **options), batch_fn), defaultdict(list)
    for example, image in rows.read(rows.keys):
        found[fingerprints(image[None])[0]].append((example.key, example.file))
    return found


class _Inspector(pickle.Pickler):
    """Refuses a dataset with a generator of its own: reading it could change the training."""

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, GENERATORS):
            raise ValueError("it draws from a generator of its own")
        is_plain = isinstance(part, torch.Tensor | np.ndarray | type) or hasattr(part, "__code__")
        return 0 if is_plain else None
