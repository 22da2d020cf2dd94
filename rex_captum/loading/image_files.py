"""Finds users' image files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .text import read_table

LABEL_HEADING = re.compile(r"(true.)?(labels?|class(.name)?|category|target)", re.IGNORECASE)
PICTURE_SUFFIX = ".rex.png"
# HEIC is here even without its plug-in: passing over a phone's photos would hide them.
IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip


@dataclass
class Found:
    """The image files and the folders read, by place, and why other folders could not be."""

    files: dict[Path, Path] = field(default_factory=dict)
    folders: set[Path] = field(default_factory=set)
    unreadable: dict[Path, str] = field(default_factory=dict)
    labels: dict[Path, str] = field(default_factory=dict)  # by file, from tables


def find_images(paths: Iterable[str]) -> Found:
    """The files named, those in the folders named, and those that a CSV lists, each once."""
    found = Found()
    for path in map(Path, paths):
        if not os.path.lexists(path):
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        if path.is_dir() or path.suffix.lower() not in (".csv", ".tsv"):
            for file in sorted(_walk(path, found)) if path.is_dir() else [path]:
                found.files.setdefault(place_of(file), file)
            continue
        for file, label in _listed(path):
            file = found.files.setdefault(place_of(file), file)
            if label and found.labels.setdefault(file, label) != label:
                raise ValueError(f"{path} gives {file} two labels. Keep one.")
    if not found.files and not found.unreadable:
        raise ValueError("Found no images there. Name JPEG, PNG, TIFF, BMP or WebP files.")
    return found


def place_of(file: Path) -> Path:
    """One path for a file, however its folder was named."""
    file = file.absolute()
    return Path(os.path.realpath(file.parent), file.name)


def printable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="replace")


def read_file(path: Path) -> bytes:
    if not path.is_file():  # reading a pipe could wait for ever
        cause = "the link leads to no file" if path.is_symlink() else "it is not a regular file"
        raise OSError(f"{cause}. Restore it, or remove it.")
    return path.read_bytes()


def _listed(table: Path) -> list[tuple[Path, str]]:
    """Each row's file and label. Paths start at the table's folder, or else the working one."""
    rows = read_table(table)
    first = rows[0] if rows else []
    has_heading = not any(Path(each).suffix.lower() in IMAGE_SUFFIXES for each in first)
    rows = [row + [""] * len(first) for row in rows[has_heading:]]
    columns = range(len(first))
    files = [x for x in columns if rows and Path(rows[0][x]).suffix.lower() in IMAGE_SUFFIXES]
    labels = [at for at in columns if at not in files and first[at]]
    if has_heading:
        labels = [at for at in labels if LABEL_HEADING.fullmatch(first[at])] or labels
    if len(files) != 1 or len(labels) > 1:
        raise ValueError(
            f"{table} needs one column of image files, with their suffixes, and one of labels. "
            "If it has more, give that one alone the heading 'label'."
        )
    names = [row[files[0]].replace("\\", "/") for row in rows]
    is_beside = any((table.parent / name).exists() for name in names)
    return [
        ((table.parent if is_beside else Path()) / name, row[labels[0]] if labels else "")
        for name, row in zip(names, rows, strict=True)
    ]


def _walk(top: Path, found: Found) -> Iterable[Path]:
    def note(error: OSError) -> None:
        cause = f"the folder cannot be read ({error.strerror}). Check its permissions."
        found.unreadable[Path(error.filename)] = cause

    seen = set(top.resolve().parents)  # a link to one of these is a loop
    for name, folders, files in os.walk(top, onerror=note, followlinks=True):
        folder = Path(name)
        found.folders.add(place_of(folder))
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(each for each in folders if not _is_hidden(each))
        yield from (folder / file for file in files if _is_wanted(folder / file))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_wanted(file: Path) -> bool:
    if _is_hidden(file.name) or file.name.endswith(PICTURE_SUFFIX):
        return False
    if file.suffix:
        return file.suffix.lower() in IMAGE_SUFFIXES
    return not os.path.exists(file)  # a broken link, perhaps to a whole folder of images
