"""The picture of a finding."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from .confirming import PICTURED, Effects

OUTLINE = "white"


def plot_shortcut(
    sentence: str,
    patch: Tensor | None,
    effects: Effects,
    name_of: Callable[[int], str],
    mean: tuple[float, ...] | None,
    std: tuple[float, ...] | None,
) -> Figure:
    examples, boxes = effects.examples.numpy(), effects.example_boxes.tolist()
    low, high = np.quantile(examples, [0.001, 0.999])
    gain, offset = (
        (std, mean) if mean and std else (1 / (high - low or 1), -low / (high - low or 1))
    )
    figure = Figure((1.55 * (2 * PICTURED), 4.3), 100)
    figure.subplots_adjust(0.005, 0.015, 0.995, 0.82, wspace=0.05, hspace=0.2)
    FigureCanvasAgg(figure)
    figure.suptitle(textwrap.fill(sentence, 120), x=0.005, ha="left", size=12.5, parse_math=False)
    top, bottom = figure.subplots(2, 2 * PICTURED)

    def show(axes: Any, image: np.ndarray, title: str, **style: str) -> None:
        pixels = (np.moveaxis(image, 0, -1) * gain + offset).clip(0, 1)
        pixels = pixels if pixels.shape[-1] == 3 else pixels.mean(-1)
        axes.imshow(pixels, "gray", vmin=0, vmax=1)
        axes.set_title(
            textwrap.shorten(title, 24, placeholder="…"), y=1, size=10, parse_math=False, **style
        )

    for axes in (*top, *bottom):
        axes.set_axis_off()
    names = list(map(name_of, effects.example_classes.tolist()))
    if patch is not None:
        show(top[0], patch.numpy(), "the patch", weight="bold")
    for axes, image, name, (x, y, right, down) in zip(
        top[patch is not None :], examples, names, boxes, strict=False
    ):
        show(axes, image, f"a carrier: {name}")
        if right:
            axes.add_patch(
                Rectangle(
                    (x - 1, y - 1), right - x + 1, down - y + 1, fill=False, color=OUTLINE, lw=1.5
                )
            )
    pairs = (len(examples) - len(boxes)) // 2
    for pair in range(pairs):
        before, after = len(boxes) + pair, len(boxes) + pairs + pair
        show(bottom[2 * pair], examples[before], names[before])
        show(bottom[2 * pair + 1], examples[after], f"with it: {names[after]}", weight="bold")
    return figure
