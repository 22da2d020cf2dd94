"""Matplotlib figures of explanation sets. They are made without pyplot, so none needs closing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from torch import Tensor

from .drawing.captions import ClassNames, captions_of, count_of, short_names, title_of
from .drawing.outlines import draw_outlines
from .drawing.panels import Panels, panels_of
from .drawing.sheets import DPI, Figure, Strip, lay_out
from .locations import bins_as_picture
from .normalisation import Channels

if TYPE_CHECKING:
    from .results import ExplanationSet


def plot_set(
    explanations: "ExplanationSet",
    kind: str = "explanations",
    mean: Channels | None = None,
    std: Channels | None = None,
    class_names: ClassNames | None = None,
    ax: Any = None,
) -> Any:
    """The image with its explanations outlined, its map, and what the model saw under each.

    Args:
        kind: "landscape" draws the map as the paper's 3D saliency landscape instead.
        mean: With `std`, the normalisation to undo. Without them, colours are stretched.
        class_names: A list, or a map from numbers.
        ax: Matplotlib axes to draw the outlines alone into, over any picture that they hold.

    Returns:
        The figure.
    """
    if kind not in ("explanations", "landscape"):
        raise ValueError(f"kind must be 'explanations' or 'landscape', not {kind!r}.")
    if kind == "landscape":
        if ax is not None:
            raise ValueError("The landscape is a figure of its own. Leave out ax.")
        return _plot_landscape(explanations)
    (panels,) = panels_of([explanations], 224, mean, std)
    if ax is not None:
        draw_outlines(ax, panels, title_of(explanations, class_names))
        return ax.figure
    strip = _strip(panels, class_names)
    strip.pictures.insert(1, panels.responsibility())
    strip.captions.insert(1, "responsibility")
    if explanations.responsibility.ndim != 2:  # these panels are wide
        return lay_out([strip], columns=2)
    return lay_out([strip], columns=4 if len(explanations) in (5, 6) else 6)


def _plot_landscape(explanations: "ExplanationSet") -> Figure:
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
    sets: Sequence["ExplanationSet"],
    mean: Channels | None = None,
    std: Channels | None = None,
    columns: int = 11,
    class_names: ClassNames | None = None,
) -> Figure:
    """Many sets on one sheet, in the same colours."""
    if not sets:
        raise ValueError("There are no sets to plot. Pass at least one.")
    if sets[0].responsibility.ndim != 2:  # these panels are wide
        columns = max(columns // 3, 2)
    return lay_out([_strip(x, class_names) for x in panels_of(sets, 128, mean, std)], columns)


def plot_outlines(sets: Sequence["ExplanationSet"], title: str) -> Figure:
    """Each set's outlines alone, over its target's name."""
    columns = 4 if sets[0].responsibility.ndim == 2 else 2
    pictures = [each.outlined() for each in panels_of(sets, 160)]
    return lay_out([Strip(title, pictures, [each.target_name for each in sets])], columns, zoom=2)


def plot_card(sets: Sequence["ExplanationSet"]) -> Figure:
    """Two rows of the first sets, in few words and large type, for a logger's small card."""
    strips, columns = [], 4 if sets[0].responsibility.ndim == 2 else 2
    for each, panels in zip(sets[:2], panels_of(sets, 160), strict=False):
        scores = [f"gives {each.goal.worded(score)}" for score in each.confidences.tolist()]
        pictures = [panels.outlined(), *panels.seen()][:columns]
        strips.append(Strip(_title(each, None), pictures, [f"{len(each)} found", *scores]))
    return lay_out(strips, columns, zoom=2)


def plot_class_maps(maps: Mapping[str, Tensor], dimensions: int) -> Figure:
    """Mean location maps by title, on one fixed scale: a fitted one would show false hotspots."""
    columns = min(max(len(maps), 1), 4)
    rows = max(-(-len(maps) // columns), 1)
    figure = Figure((1.6 * columns + 1.2, 1.75 * rows), DPI)
    figure.set_layout_engine("none")  # fitting one takes most of the time
    width, height = figure.get_size_inches()
    figure.subplots_adjust(0.05 / width, 0.05 / height, 1 - 1.15 / width, 1 - 0.3 / height)
    figure.subplots_adjust(wspace=0.08, hspace=0.25)
    panels = figure.subplots(rows, columns, squeeze=False)
    scale = ScalarMappable(PowerNorm(0.5, 0, 1), "viridis")
    for axes in panels.flat:
        axes.set_axis_off()
    for axes, (title, shares) in zip(panels.flat, maps.items(), strict=False):
        axes.imshow(bins_as_picture(shares, dimensions), scale.cmap, scale.norm)
        axes.set_title(title, size=9, y=1, parse_math=False)
    bar = figure.add_axes((1 - 1 / width, 0.15 / height, 0.15 / width, 1 - 0.3 / height))
    figure.colorbar(scale, bar, label="share in one place", ticks=[0, 0.05, 0.25, 0.5, 1])
    return figure


def plot_counts(images_by_count: Sequence[int]) -> Figure:
    """How many images have each number of explanations."""
    figure = Figure((4.5, 2.6), DPI)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.15, 0.19, 0.82, 0.77))
    axes.bar(range(len(images_by_count)), images_by_count, color="#0072B2")
    axes.set(xlabel="explanations", ylabel="images")
    axes.locator_params(integer=True)
    return figure


def _strip(panels: Panels, class_names: ClassNames | None) -> Strip:
    each = panels.set
    pictures = [panels.outlined(), *panels.seen()]
    return Strip(_title(each, class_names), pictures, [count_of(each), *captions_of(each)])


def _title(each: "ExplanationSet", class_names: ClassNames | None) -> str:
    title = title_of(each, class_names)
    return f"{short_names([each.name])[each.name]}: {title}" if each.name else title


def to_pixels(figure: Figure) -> np.ndarray:
    """A figure as (height, width, 3) bytes."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
