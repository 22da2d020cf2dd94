"""Reads --subjects: a folder of masks or a CSV of boxes, both in the upright photo's pixels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .framing import Framing
from .image_files import find_images
from .text import read_table

COLUMNS = "file", "left", "top", "right", "bottom"
SIDE = 256  # of the masks that it gives, which are stretched over the model's input


class SubjectFiles:
    """For each photo, a mask of what the model sees of its subject, or None."""

    def __init__(
        self, path: Path, photos: Sequence[Path], framing: Callable[[int], Framing]
    ) -> None:
        self._boxes = {} if path.is_dir() else _read_boxes(path)
        names = find_images([str(path)]).files.values() if path.is_dir() else self._boxes
        self._names, self._framing = _matched(photos, names), framing
        if not any(self._names):
            raise ValueError(f"{path} names none of the images. Give each its image's file name.")

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, row: int) -> np.ndarray | None:
        if (name := self._names[row]) is None:
            return None
        framing = self._framing(row)
        if name in self._boxes:
            pen = ImageDraw.Draw(mask := Image.new("L", framing.size))
            for left, top, right, bottom in self._boxes[name]:
                pen.rectangle((left, top, right - 1, bottom - 1), 255)
        else:
            mask = _read_mask(Path(name)).resize(framing.size, Image.Resampling.NEAREST)
        return np.array(mask.transform((SIDE, SIDE), Image.Transform.EXTENT, framing.shown)) > 0


def _read_mask(path: Path) -> Image.Image:
    """What is opaque in a cut-out, or else what is over half as bright as its brightest."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    alpha = np.array(picture.convert("RGBA"))[..., 3]
    levels = alpha if np.ptp(alpha) else np.array(picture.convert("F"))
    return Image.fromarray(levels > levels.max() / 2)


def _read_boxes(path: Path) -> dict[PurePath, list[list[float]]]:
    heading, *rows = read_table(path) or [[]]
    names = [each.lower() for each in heading]
    boxes: dict[PurePath, list[list[float]]] = defaultdict(list)
    if not set(names) >= set(COLUMNS):
        raise ValueError(f"{path} needs a heading with the columns {', '.join(COLUMNS)}.")
    for number, row in enumerate(rows, 2):
        try:
            file, *corners = (row[names.index(each)] for each in COLUMNS)
            left, top, right, bottom = box = [float(each.replace(",", ".")) for each in corners]
            if not (left + 1 <= right and top + 1 <= bottom):
                raise ValueError
        except (IndexError, ValueError):
            raise ValueError(
                f"{path}, row {number}: give a file, and its box's left, top, right and bottom "
                "in pixels."
            ) from None
        boxes[PureWindowsPath(file)].append(box)  # which takes either slash
    return boxes


def _matched(photos: Sequence[Path], names: Iterable[PurePath]) -> list[PurePath | None]:
    """Each photo's name: the one with which it shares the longest end, whatever the suffix."""

    def ends(path: PurePath) -> list[tuple[str, ...]]:
        parts = (*path.parent.parts, path.stem)
        return [parts[start:] for start in range(len(parts))]

    by_end = defaultdict(list)
    for name in names:
        for end in ends(name):
            by_end[end].append(name)
    longest = [next(filter(by_end.__contains__, ends(x.absolute())), ()) for x in photos]
    # A name that fits one photo closely is not that of another, whose folder differs.
    taken = {end[start:] for end in longest for start in range(1, len(end))}
    longest = [() if end in taken else end for end in longest]
    for end, count in Counter(filter(None, longest)).items():
        if count > 1 or len(by_end[end]) > 1:
            raise ValueError(
                f"Which subject is that of which {'/'.join(end)} cannot be told. "
                "Name each with its class's folder too."
            )
    return [by_end[end][0] if end else None for end in longest]
