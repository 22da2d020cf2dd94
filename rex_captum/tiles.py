"""Small RGB pictures of one set: its outlines, its map, and what the model saw."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib import colormaps

from .results import ExplanationSet

# Paul Tol's and Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = (
    "#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7",
    "#0072B2", "#D55E00", "#44AA99", "#882255", "#999933",
)  # fmt: skip
Channels = float | Sequence[float]


class Colours:
    """Maps model inputs to RGB: exactly, given mean and std, or else by a stretch over all sets."""

    def __init__(
        self,
        sets: Sequence[ExplanationSet],
        mean: Channels | None = None,
        std: Channels | None = None,
    ) -> None:
        if mean is None and std is None:
            mean, std = sets[0].mean, sets[0].std
        if mean is None and std is None:
            shown = [values for each in sets for values in (each.image, each.fill) if len(values)]
            low = min(float(values.min()) for values in shown)
            high = max(float(values.max()) for values in shown)
            if 0 <= low < high <= 1 and high > 0.5:  # already in the usual range
                low, high = 0, 1
            std = 1 / (high - low or 1)
            mean = -low * std
        self.mean, self.std = checked_colours(mean, std, len(sets[0].image))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(channels, *spatial) to (*spatial, 3) bytes."""
        pixels = np.moveaxis(image, 0, -1) * np.array(self.std, "f4") + np.array(self.mean, "f4")
        if pixels.shape[-1] != 3:
            pixels = pixels.mean(-1, keepdims=True).repeat(3, -1)
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8)


def checked_colours(
    mean: Channels | None, std: Channels | None, channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if mean is None or std is None:
        raise ValueError("Give both mean and std, or neither.")
    means, stds = (tuple(np.asarray(values, float).ravel().tolist()) for values in (mean, std))
    if not {len(means), len(stds)} <= {1, channels}:
        raise ValueError(
            f"mean has {len(means)} values and std {len(stds)}, but the images have {channels} "
            "channels. Give one value, or one for each channel."
        )
    return means, stds


def colour_of(index: int) -> tuple[int, ...]:
    return tuple(bytes.fromhex(PALETTE[index % len(PALETTE)][1:]))


class Tiles:
    """Draws the pictures of a set, each with `side` pixels along its longer edge."""

    def __init__(self, explanations: ExplanationSet, colours: Colours, side: int) -> None:
        self.set, self.colours = explanations, colours
        height, width = explanations.responsibility.shape
        scale = side / max(height, width)
        self.size = max(round(width * scale), 1), max(round(height * scale), 1)
        self.shrinks = scale < 1

    def outlined(self) -> np.ndarray:
        """Outlines only: a filled overlay would hide the evidence."""
        picture = self._resize(self.colours(self.set.image.numpy()))
        masks = [
            (self._resize(mask.astype("f4")) > 0).view("u1") for mask in self.set.masks.numpy()
        ]
        square, width = np.ones((3, 3), np.uint8), 1 + max(self.size) // 200
        for mask in masks:  # a dark edge shows the colour on any ground
            picture[cv2.dilate(mask, square) > mask] //= 4
        for index, mask in enumerate(masks):
            inside = cv2.erode(mask, square, iterations=width, borderValue=(0,))
            picture[mask > inside] = colour_of(index)
        return picture

    def responsibility(self) -> np.ndarray:
        """On a square-root scale, since one cell can hold far more than its neighbours."""
        heat = colormaps["viridis"](self.set.responsibility.sqrt().numpy(), bytes=True)
        return self._resize(heat[..., :3])

    def seen(self) -> list[np.ndarray]:
        """What the model saw under each mask, framed in the mask's colour."""
        pictures = [self._resize(self.colours(seen)) for seen in self.set.masked_images().numpy()]
        for index, picture in enumerate(pictures):
            cv2.rectangle(
                picture, (0, 0), (self.size[0] - 1, self.size[1] - 1), colour_of(index), 4
            )
        return pictures

    def _resize(self, picture: np.ndarray) -> np.ndarray:
        how = cv2.INTER_AREA if self.shrinks else cv2.INTER_NEAREST_EXACT
        return cv2.resize(picture, self.size, interpolation=how)
