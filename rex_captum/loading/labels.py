"""True labels from class folders, as in `photos/roses/1.jpg`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

SPLITS = {"train", "val", "valid", "validation", "test"}


def true_labels(
    files: Iterable[Path], roots: Sequence[str], class_names: Sequence[str] | None, classes: int
) -> dict[Path, tuple[int, str]]:
    """Each file's class and its name. Folders go by name, or else in ImageFolder's order."""
    files = list(files)
    if class_names is not None:
        numbers = {_plain(name): number for number, name in enumerate(class_names)}
        named = {file: numbers.get(_plain(file.parent.name)) for file in files}
        if known := {file: (at, class_names[at]) for file, at in named.items() if at is not None}:
            return known
    if len(roots) != 1 or any(len(file.relative_to(roots[0]).parts) < 2 for file in files):
        return {}
    folders = {file: file.relative_to(roots[0]).parts[0] for file in files}
    order = sorted(set(folders.values()))
    if len(order) != classes or set(map(_plain, order)) & SPLITS:
        return {}
    if all(name.isdecimal() for name in order) and order != sorted(order, key=int):
        return {}  # 10 comes before 2 in ImageFolder, and after it in other loaders
    names = class_names or order
    return {file: (at := order.index(name), names[at]) for file, name in folders.items()}


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").replace("-", " ")
