"""True labels from class folders, as in `photos/roses/1.jpg`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

SPLITS = {"train", "val", "valid", "validation", "test"}


def true_labels(
    files: Iterable[Path], roots: Sequence[str], class_names: Sequence[str] | None, classes: int
) -> dict[Path, tuple[int, str]]:
    """Each file's class and its name. Folders go by name, or as ids in ImageFolder's order."""
    files = list(files)
    if class_names is not None:
        numbers = {x: _number_of(x, class_names) for x in {file.parent.name for file in files}}
        named = {file: numbers[file.parent.name] for file in files}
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
    # Words that match no name may be in any order. Only ids can stand for names.
    if class_names and not any(all(map(_is_id, each)) for each in (order, class_names)):
        return {}
    names = class_names or order
    return {file: (at := order.index(name), names[at]) for file, name in folders.items()}


def _number_of(folder: str, class_names: Sequence[str]) -> int | None:
    """That of the class of this name, or else of its singular or plural."""
    for form in (_plain, lambda name: re.sub(r"(ies|y|e?s|e)$", "", _plain(name))):
        if numbers := [at for at, name in enumerate(class_names) if form(name) == form(folder)]:
            return numbers[0] if len(numbers) == 1 else None
    return None


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(\w|class|label)? ?\d+", _plain(name)))


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").replace("-", " ")
