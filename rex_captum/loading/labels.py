"""True labels: from a table, or from class folders, as in `photos/val/roses/1.jpg`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from .image_files import Found

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
WORDNET_ID = re.compile(r"n\d{8}")


def true_labels(
    found: Found, roots: Sequence[str], class_names: Sequence[str] | None, classes: int
) -> dict[Path, tuple[int, str]]:
    """Each file's class and its name. Words go by name, and ids in ImageFolder's order."""
    words = {file: [label] for file, label in found.labels.items()}
    words = words or {file: _folders_of(file, roots) for file in found.files.values()}
    matches = cache(partial(_classes_called, class_names or (), classes))
    named = {file: next(filter(None, map(matches, each[::-1])), []) for file, each in words.items()}
    if found.labels and not all(named.values()):
        numbers = _numbered(found.labels, class_names, classes)
    elif any(named.values()):  # of two classes with one name, neither is known to be the true one
        numbers = {x: (named[x][0], words[x][-1]) for x in named if len(named[x]) == 1}
    else:
        below = {x: [each for each in words[x][1:] if _plain(each) not in SPLITS] for x in words}
        folders = {file: each[0] for file, each in below.items() if each}
        numbers = _in_order(folders, class_names, classes) if len(folders) == len(below) else {}
    return {x: (at, class_names[at] if class_names else own) for x, (at, own) in numbers.items()}


def _folders_of(file: Path, roots: Sequence[str]) -> list[str]:
    """From the folder that was named, down to the file's own."""
    root = next((Path(each) for each in roots if Path(each) in file.parents), file.parent)
    return [root.absolute().name, *file.parent.relative_to(root).parts]


def _classes_called(class_names: Sequence[str], classes: int, word: str) -> list[int]:
    """By name, or else in the singular or plural. A WordNet id stands for its words."""
    words = [word]
    if WORDNET_ID.fullmatch(word):
        from timm.data import ImageNetInfo

        if own := [at for at, name in enumerate(class_names) if word in name]:
            return own
        ids, info = ImageNetInfo().label_names(), ImageNetInfo("imagenet-21k-goog")
        words = info.label_descriptions(as_dict=True).get(word, word).split(", ")  # type: ignore[union-attr]
        if classes == len(ids) and word in ids:
            name = class_names[ids.index(word)] if class_names else "0"
            if _is_id(name) or set(_plain(name).split()) & set(_plain(" ".join(words)).split()):
                return [ids.index(word)]
    for form in (_plain, lambda name: re.sub(r"(ies|y|e?s|e)$", "", _plain(name))):
        forms = set(map(form, words))
        given = ({form(name), form(name.split(",")[0])} for name in class_names)
        if found := [at for at, each in enumerate(given) if forms & each]:
            return found
    return []


def _numbered(
    labels: Mapping[Path, str], class_names: Sequence[str] | None, classes: int
) -> dict[Path, tuple[int, str]]:
    """A table's labels, which are not all names of classes."""
    if all(re.fullmatch(r"\d+([.,]0+)?", each) for each in labels.values()):
        numbers = {file: int(re.split("[.,]", each)[0]) for file, each in labels.items()}
        if (highest := max(numbers.values())) >= classes:
            raise ValueError(f"A label is {highest}. Number them from 0 to {classes - 1}.")
        return {file: (at, f"class {at}") for file, at in numbers.items()}
    if ordered := _in_order(labels, class_names, classes):
        return ordered
    odd = next(x for x in labels.values() if not _classes_called(class_names or (), classes, x))
    raise ValueError(f"The label {odd!r} is no class of the model. Fix it, or pass --class-names.")


def _in_order(
    words: Mapping[Path, str], class_names: Sequence[str] | None, classes: int
) -> dict[Path, tuple[int, str]]:
    order = sorted(set(words.values()))
    # 10 comes before 2 in ImageFolder, and after it in other loaders.
    is_unclear = all(map(str.isdecimal, order)) and order != sorted(order, key=int)
    # Words that match no name may be in any order.
    is_unclear |= not any(all(map(_is_id, each)) for each in (order, class_names or ()))
    numbers = {word: at for at, word in enumerate(order)}
    is_unclear |= len(order) != classes
    return {} if is_unclear else {file: (numbers[word], word) for file, word in words.items()}


def _is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(\w|class|label)? ?\d+", _plain(name)))


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").replace("-", " ")
