"""A set's outlines as lines, for the report and for axes such as those of Captum's maps."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from .panels import PALETTE, Panels


def draw_outlines(axes: Any, panels: Panels, title: str) -> None:
    """In the pixels of the model's input. Empty axes get the image and a title too."""
    each = panels.set
    if each.responsibility.ndim != 2:
        raise ValueError("Only an image's outlines go into axes. Use plot() without ax.")
    if not axes.images:
        axes.imshow(panels.colours.picture(each.image.numpy()))
        axes.set(xticks=[], yticks=[])
        axes.set_title(axes.get_title() or title, parse_math=False)
    place = each.goal.place(each.responsibility.shape)
    masks = [*zip(each.masks, cycle(PALETTE), strict=False), *[(place, "w")] * (place is not None)]
    for mask, colour in masks:
        lines = [np.array([*loop, loop[0]]) - 0.5 for loop in loops_of(np.asarray(mask))]
        dark_edge = [withStroke(linewidth=3, foreground="k")]
        outline = LineCollection(lines, colors=colour, lw=1.8, path_effects=dark_edge)
        axes.add_collection(outline, autolim=False)


def loops_of(mask: np.ndarray) -> Iterator[list[tuple[int, int]]]:
    """The corners of each closed border, as x and y. A loop's first step is along x."""
    across, down = _other_ends(mask, 1), _other_ends(mask.T, -1)
    while across:
        loop, corner = [], next(iter(across))
        while corner in across:
            loop += [corner, end := across.pop(corner)]
            del across[end]
            corner = down[end]
        yield loop


def _other_ends(mask: np.ndarray, order: int) -> dict[tuple[int, int], tuple[int, int]]:
    """For both ends of each straight run of border along the rows."""
    border = np.diff(np.pad(mask, 1), axis=0)
    ends = [(x, y) for x, y in np.argwhere(np.diff(border, axis=1))[:, ::-order].tolist()]
    return {end: ends[at ^ 1] for at, end in enumerate(ends)}
