"""Looks for shortcuts in a run's validation images. Each process scans its own."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import torch
from torch import Tensor

from rex_captum import ExplanationSet, Findings, Shortcut
from rex_captum.methods import each_or_error
from rex_captum.shortcuts import Confirmed, Store, inquire

from .inputs.classifier import Classifier
from .inputs.examples import Example
from .presentation import Presentation, name_for
from .processes import everywhere
from .sample import Candidate, Sample

MOST_CLASSES = 32  # so that each has enough images in the store


class Spool:
    """An audit's images wait here, in 8 bits and on disk, until it is known what to scan for."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._batches: list[tuple[list[Candidate], list[int], float, float]] = []

    def add(self, candidates: list[Candidate], sets: Sequence[ExplanationSet]) -> None:
        images = torch.stack([each.image for each in sets]).float()
        low, high = map(float, images.aminmax())
        step = (high - low) / 255 or 1
        np.save(self._file, ((images - low) / step).round().byte().numpy())
        self._batches.append((candidates, [each.target for each in sets], low, step))

    def __iter__(self) -> Iterator[tuple[list[Candidate], Tensor, list[int]]]:
        self._file.seek(0)
        for candidates, targets, low, step in self._batches:
            yield candidates, torch.from_numpy(np.load(self._file)) * step + low, targets

    def close(self) -> None:
        self._file.close()


def find_in(
    sample: Sample,
    spool: Spool | None,
    classifier: Classifier,
    sets: Sequence[ExplanationSet],
    looks: Presentation,
) -> Findings:
    """Every process must call this, with its part of the settled store."""
    config, device = classifier.settings.config, classifier.module.device
    shape = Counter(each.image.shape for each in sets).most_common(1)[0][0]
    if len(shape) != 3 or config.multilabel:
        return Findings()
    axis = config.channel_axis or 1
    candidates = dict(enumerate(sample.candidates))
    examples = {key: sample.examples[x] for key, x in candidates.items() if x in sample.examples}
    images = {key: each.arguments.images.movedim(axis, 1)[0] for key, each in examples.items()}
    images = {key: image for key, image in images.items() if image.shape == shape}

    def classify(batch: Tensor, keys: Sequence[int]) -> list[int | None]:
        shown: list[Example] = [
            examples[k].showing(x, axis) for k, x in zip(keys, batch, strict=True)
        ]
        results = each_or_error(classifier.classes, shown)
        return [None if isinstance(each, Exception) else each for each in results]

    store = Store(images, classify, device, everywhere, config.seed)

    def scan_store(found: Confirmed) -> list[tuple[Candidate, tuple]]:
        def spot(batch: Tensor, keys: list[int]) -> list:
            return found.cue.spot(batch, [store.predicted[key] == found.target for key in keys])

        return list(
            zip(map(candidates.__getitem__, store.keys), store.map(store.keys, spot), strict=True)
        )

    def scan_spool(found: Confirmed) -> list[tuple[Candidate, tuple]]:
        def own() -> list[tuple[Candidate, tuple]]:
            return [
                pair
                for some, batch, targets in spool or ()
                if batch.shape[1:] == shape
                for pair in zip(
                    some,
                    found.cue.spot(batch.to(device), [x == found.target for x in targets]),
                    strict=True,
                )
            ]

        return [pair for some in everywhere(own) for pair in some]

    scan: Callable[[Confirmed], list] = scan_store if spool is None else scan_spool
    shortcuts, total = [], len(store.keys)
    for found in inquire(store, sets, store.judged):
        total = len(scanned := scan(found))
        carriers = sorted(
            (pair for pair in scanned if pair[1][0]), key=lambda pair: _place(pair[0])
        )
        spots = [(_place(each)[1], spot) for each, spot in carriers]
        names = [name_for(each) for each, _ in carriers]
        shortcuts.append(
            Shortcut.of(found, spots, names, total, looks.class_names, looks.mean, looks.std)
        )
    return Findings(shortcuts, total, len(store.judged), len(store.members))


def _place(candidate: Candidate) -> tuple[int, int]:
    return candidate.group[1], candidate.number if candidate.place is None else candidate.place.row
