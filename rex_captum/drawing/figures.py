"""Lays panels and charts out as Matplotlib figures."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from torch import Tensor

from ..locations import bins_as_picture
from ..search.status import Status
from .panels import Channels, Colours, Panels, panels_of
from .shown import Shown

DPI = 100
GAP = 6
LINE = 20  # pixels for a line of text


class Strip(NamedTuple):
    """A titled run of captioned pictures."""

    title: str
    pictures: list[np.ndarray]
    captions: list[str]


def plot_set(
    explanations: Shown,
    kind: str = "explanations",
    mean: Channels | None = None,
    std: Channels | None = None,
) -> Figure:
    """The image with its explanations outlined, its map, and what the model saw under each.

    Args:
        kind: "landscape" draws the map as the paper's 3D saliency landscape instead.
        mean: With `std`, the normalisation to undo. Without them, colours are stretched.
    """
    if kind == "landscape":
        return _plot_landscape(explanations)
    if kind != "explanations":
        raise ValueError(f"kind must be 'explanations' or 'landscape', not {kind!r}.")
    panels = panels_of(explanations, Colours([explanations], mean, std), side=224)
    strip = _strip(panels)
    strip.pictures.insert(1, panels.responsibility())
    strip.captions.insert(1, "responsibility")
    if explanations.responsibility.ndim != 2:  # these panels are wide
        return lay_out([strip], columns=2)
    return lay_out([strip], columns=4 if len(explanations) in (5, 6) else 6)


def _plot_landscape(explanations: Shown) -> Figure:
    heat = explanations.responsibility
    if heat.ndim != 2:
        raise ValueError("Only an image has a landscape. Use plot() for a signal or a volume.")
    size = [min(length, 56) for length in heat.shape]
    heights = torch.nn.functional.adaptive_max_pool2d(heat[None], size)[0].numpy()
    across, down = np.meshgrid(*(np.linspace(0, heat.shape[i], size[i]) for i in (1, 0)))
    figure = Figure((6, 5), DPI, layout="constrained")
    axes: Any = figure.add_subplot(projection="3d")
    axes.plot_surface(across, down, heights, cmap="viridis", vmin=0, vmax=1, rstride=1, cstride=1)
    axes.set(xlabel="x", ylabel="y", zlabel="responsibility", zlim=(0, 1), ylim=(heat.shape[0], 0))
    return figure


def plot_sets(
    sets: Sequence[Shown],
    mean: Channels | None = None,
    std: Channels | None = None,
    columns: int = 11,
) -> Figure:
    """Many sets on one sheet, in the same colours."""
    if not sets:
        raise ValueError("There are no sets to plot. Pass at least one.")
    colours = Colours(sets, mean, std)
    if sets[0].responsibility.ndim != 2:  # these panels are wide
        columns = max(columns // 3, 2)
    return lay_out([_strip(panels_of(each, colours, side=128)) for each in sets], columns)


def plot_class_maps(maps: Mapping[str, Tensor], dimensions: int) -> Figure:
    """Mean location maps by title, on one fixed scale: a fitted one would show false hotspots."""
    columns = min(max(len(maps), 1), 4)
    rows = max(-(-len(maps) // columns), 1)
    figure = Figure((1.6 * columns + 1.2, 1.75 * rows), DPI, layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    scale = ScalarMappable(PowerNorm(0.5, 0, 1), "viridis")
    for axes in panels.flat:
        axes.set_axis_off()
    for axes, (title, shares) in zip(panels.flat, maps.items(), strict=False):
        axes.imshow(bins_as_picture(shares, dimensions), scale.cmap, scale.norm)
        axes.set_title(title, size=11, parse_math=False)
    figure.colorbar(scale, ax=panels, label="share in one place", ticks=[0, 0.05, 0.25, 0.5, 1])
    return figure


def plot_counts(images_by_count: Sequence[int]) -> Figure:
    """How many images have each number of explanations."""
    figure = Figure((4.5, 2.6), DPI, layout="constrained")
    axes = figure.subplots()
    axes.bar(range(len(images_by_count)), images_by_count, color="#0072B2")
    axes.set(xlabel="explanations", ylabel="images")
    axes.locator_params(integer=True)
    return figure


def to_pixels(figure: Figure) -> np.ndarray:
    """A figure as (height, width, 3) bytes."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def lay_out(strips: Sequence[Strip], columns: int) -> Figure:
    """Strips flow like words in a paragraph. One image and plain text is far faster than axes."""
    height = max(strip.pictures[0].shape[0] for strip in strips)
    width = max(max(strip.pictures[0].shape[:2]) for strip in strips)
    step_x, step_y = width + GAP, height + 2 * LINE + GAP
    least_span = (2 if len(strips) > 1 else 3) * height // width  # in columns
    placed, texts = [], []
    row = column = 0
    for strip in strips:
        room_for_title = min(
            max(least_span, -(-7 * len(strip.title) // step_x)), 2 * least_span, columns
        )
        span = max(len(strip.pictures), room_for_title)
        if column and column + span > columns:
            row, column = row + 1, 0
        room = min(span, columns) * step_x // 7
        title = " ".join(strip.title.split())
        title = title if len(title) <= room else "…" + title[1 - room :]
        texts.append((GAP + column * step_x, GAP + row * step_y + LINE - 5, title, 9))
        for index, picture in enumerate(strip.pictures):
            down, across = divmod(column + index, columns)
            left, top = GAP + across * step_x, GAP + (row + down) * step_y + LINE
            placed.append((left, top, picture))
            texts.append((left, top + len(picture) + LINE - 6, strip.captions[index], 8))
        down, across = divmod(column + span - 1, columns)
        row, column = row + down, across + 1

    used = columns if row else column
    sheet = np.full((GAP + (row + 1) * step_y, GAP + used * step_x, 3), 255, np.uint8)
    for left, top, picture in placed:
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    figure = Figure((sheet.shape[1] / DPI, sheet.shape[0] / DPI), DPI)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(sheet, interpolation="nearest")
    for left, baseline, text, size in texts:
        axes.text(left, baseline, text, size=size, color="black", parse_math=False, usetex=False)
    return figure


def _strip(panels: Panels) -> Strip:
    each = panels.set
    title = f"{each.target_name}, p={each.confidence:#.2g}"
    if each.true_name is not None:
        title += f", but is {each.true_name}" if each.is_mistake else ", right"
    count = f"{len(each)} explanation{'' if len(each) == 1 else 's'}"
    if each.status is not Status.EXPLAINED:
        reason = each.status.replace("_", " ").removeprefix("explained ")
        count = f"{len(each) or 'none'}: {reason}"
    captions = [
        f"p={confidence:#.2g}, area {area:.1%}"
        for confidence, area in zip(each.confidences, each.areas, strict=True)
    ]
    return Strip(
        f"{each.name}: {title}" if each.name else title,
        [panels.outlined(), *panels.seen()],
        [count, *captions],
    )
