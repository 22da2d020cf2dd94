"""Groups folders of sets into named runs: a training's epochs together, and any other alone."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rex_captum.drawing import short_names

from .snapshots import Snapshot, epoch_in


def runs_of(snapshots: Mapping[Path, Snapshot]) -> list[dict[str, Any]]:
    runs: dict[tuple[Any, ...], list[Snapshot]] = defaultdict(list)
    repeats: Counter[tuple[Any, ...]] = Counter()
    for place, snapshot in snapshots.items():
        origin = snapshot.record.training
        folder = place.parent if epoch_in(origin) else place
        key = folder, origin.get("started") or "", origin.get("run"), origin.get("stage")
        # Where no start is recorded, only a step that comes again shows a second training.
        repeats[step := (key, epoch_in(origin))] += 1
        runs[(*key, repeats[step])].append(snapshot)
    folders = list(dict.fromkeys(key[0] for key in runs))
    keys = sorted(runs, key=lambda key: (folders.index(key[0]), key[1], key[-1]))
    names = _names([(key[0], runs[key][0].record.training) for key in keys])
    in_order = (sorted(runs[x], key=lambda each: each.record.training.get("step", 0)) for x in keys)
    return [
        {"name": name, "snapshots": [each.content() for each in some]}
        for name, some in zip(names, in_order, strict=True)
    ]


def _names(runs: Sequence[tuple[Path, Mapping[str, Any]]]) -> Iterable[str]:
    """Its folder, and whatever else tells it from the others."""
    folders = short_names(os.fspath(folder) for folder, _ in runs)
    names = [folders[os.fspath(folder)] for folder, _ in runs]
    for key in ("run", "stage"):
        values = defaultdict(set)
        for name, (_, origin) in zip(names, runs, strict=True):
            values[name].add(origin.get(key))
        names = [
            f"{name}, {origin[key]}" if len(values[name]) > 1 and key in origin else name
            for name, (_, origin) in zip(names, runs, strict=True)
        ]
    return [
        f"{name}, run {names[: at + 1].count(name)}" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]
