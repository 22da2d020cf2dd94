"""Lays captioned pictures out on one sheet, as a Matplotlib figure that needs no pyplot."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import figure as matplotlib

DPI = 100
GAP = 6
LINE, SMALL_LINE = 20, 14  # pixels for a line of text
LETTER = 7  # and for a letter of a title


class Figure(matplotlib.Figure):
    """A notebook shows this though pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(encoded := io.BytesIO(), format="png")
        return encoded.getvalue()


class Strip(NamedTuple):
    """A titled run of captioned pictures."""

    title: str
    pictures: list[np.ndarray]
    captions: list[str]


def lay_out(strips: Sequence[Strip], columns: int, heading: str = "", zoom: int = 1) -> Figure:
    """Strips flow like words in a paragraph. One image and plain text is far faster than axes.

    Args:
        zoom: Enlarges the text, for a sheet that will be shown small.
    """
    height = max(len(each) for strip in strips for each in strip.pictures)
    width = max(max(each.shape[:2]) for strip in strips for each in strip.pictures)
    line, small_line, letter = zoom * LINE, zoom * SMALL_LINE, zoom * LETTER
    rows = max(each.count("\n") for strip in strips for each in strip.captions)
    step_x, step_y = width + GAP, height + 2 * line + rows * small_line + GAP
    least_span = (2 if len(strips) > 1 else 3) * height // width  # in columns
    lines = textwrap.wrap(heading, columns * step_x // (letter + 2))
    texts = [(GAP, (at + 1) * (line + 2), text, 12) for at, text in enumerate(lines)]
    start = GAP + len(lines) * (line + 4)
    placed = []
    row = column = 0
    for strip in strips:
        needed = -(-letter * len(strip.title) // step_x)
        room_for_title = min(max(least_span, needed), 2 * least_span, columns)
        span = max(len(strip.pictures), room_for_title)
        if column and column + span > columns:
            row, column = row + 1, 0
        room = min(span, columns) * step_x // letter
        title = " ".join(strip.title.split())
        title = title if len(title) <= room else "…" + title[1 - room :]
        texts.append((GAP + column * step_x, start + row * step_y + line - 5 * zoom, title, 9))
        for index, picture in enumerate(strip.pictures):
            down, across = divmod(column + index, columns)
            left, top = GAP + across * step_x, start + (row + down) * step_y + line
            placed.append((left, top, picture))
            for at, text in enumerate(strip.captions[index].splitlines()):
                room = step_x // (letter - zoom) + 2 // zoom
                text = text if len(text) <= room else text[: room - 1] + "…"
                texts.append((left, top + len(picture) + (at + 1) * small_line, text, 8))
        down, across = divmod(column + span - 1, columns)
        row, column = row + down, across + 1

    used = columns if row or lines else column
    sheet = np.full((start + (row + 1) * step_y, GAP + used * step_x, 3), 255, np.uint8)
    for left, top, picture in placed:
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    figure = Figure((sheet.shape[1] / DPI, sheet.shape[0] / DPI), DPI)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(sheet, interpolation="nearest")
    plain: Any = {"color": "black", "parse_math": False, "usetex": False}
    for left, baseline, text, size in texts:
        axes.text(left, baseline, text, size=zoom * size, **plain)
    return figure
