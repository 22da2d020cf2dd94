"""Small RGB pictures of one set: its outlines, its map, and what the model saw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from ..normalisation import Channels, Normalisation

if TYPE_CHECKING:
    from ..results import ExplanationSet


# Paul Tol's and Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = (
    "#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7",
    "#0072B2", "#D55E00", "#44AA99", "#882255", "#999933",
)  # fmt: skip
FADED = 185  # what black becomes
SUPERSAMPLING = 3  # Pillow draws lines without smoothing


def colour_of(index: int) -> tuple[int, ...]:
    return tuple(bytes.fromhex(PALETTE[index % len(PALETTE)][1:]))


def heat_picture(values: np.ndarray) -> np.ndarray:
    """0 to 1 as RGB."""
    return colormaps["viridis"](values, bytes=True)[..., :3]


class Panels:
    """Draws the pictures of an image's set, each with `side` pixels along its longer edge."""

    def __init__(self, explanations: "ExplanationSet", colours: Normalisation, side: int) -> None:
        self.set, self.colours, self.side = explanations, colours, side

    def outlined(self) -> np.ndarray:
        """Outlines only: a filled overlay would hide the evidence."""
        picture = self.with_place(self.picture(self.set.image.numpy()))
        masks = [self.flat(mask.astype("f4")) > 0 for mask in self.set.masks.numpy()]
        for mask in masks:  # a dark edge shows the colour on any ground
            picture[_around(mask, 1).any(0) & ~mask] //= 4
        for index, mask in enumerate(masks):
            picture[mask & ~_around(mask, 1 + self.side // 128).all(0)] = colour_of(index)
        return picture

    def with_place(self, picture: np.ndarray) -> np.ndarray:
        """With the target's box or region in dashes, which no explanation's outline has."""
        if (place := self.set.goal.place(self.set.responsibility.shape)) is not None:
            inside = self.flat(place.numpy().astype("f4")) > 0
            edge = inside & ~_around(inside, 1 + self.side // 200).all(0)
            picture[edge] = 255 * (np.indices(edge.shape).sum(0)[edge, None] % 10 < 6)
        return picture

    def responsibility(self) -> np.ndarray:
        return self.with_place(heat_picture(self.flat(self.set.responsibility.numpy())).copy())

    def seen(self) -> list[np.ndarray]:
        """What the model saw under each mask, framed in the mask's colour."""
        pictures = self.alone()
        for index, picture in enumerate(pictures):
            self.with_place(picture)
            picture[:2] = picture[-2:] = picture[:, :2] = picture[:, -2:] = colour_of(index)
        return pictures

    def alone(self) -> list[np.ndarray]:
        """A line runs just outside the image's own pixels, and a made-up pattern is faded."""
        each, pictures = self.set, []
        for index, (image, mask) in enumerate(zip(each.masked_images(), each.masks, strict=True)):
            picture = self.picture(image.numpy(), mask.numpy())
            own = self.own(mask.numpy())
            if "pattern" in each.origin:
                picture[~own] = FADED + picture[~own] // 4
            picture[_around(own, 1).any(0) & ~own] = colour_of(index)
            pictures.append(picture)
        return pictures

    def own(self, mask: np.ndarray) -> np.ndarray:
        """The mask, laid out like its `picture`."""
        return self.flat(mask.astype("f4")) > 0

    def picture(self, image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """A model input as RGB. `mask` says where to look, if not all of it can be shown."""
        return fitted(self.colours.picture(image), self.side)

    def flat(self, values: np.ndarray) -> np.ndarray:
        """One value a position, laid out like `picture`."""
        return fitted(values, self.side)


class SignalPanels(Panels):
    """A line for each channel, on a wide panel."""

    def picture(self, image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        height, width = self.side // 2, 3 * self.side
        picture = Image.new("L", (SUPERSAMPLING * width, SUPERSAMPLING * height), 245)
        low, high = min(self.set.image.min().item(), 0), max(self.set.image.max().item(), 0)
        across = (np.arange(image.shape[1]) + 0.5) * width / image.shape[1]
        for channel in image:
            down = np.interp(channel, (low, high), (height - 6, 5))
            points = SUPERSAMPLING * np.stack([across, down + 0.5], 1)
            ImageDraw.Draw(picture).line(points.ravel().tolist(), 50, SUPERSAMPLING + 1)
        return np.array(picture.reduce(SUPERSAMPLING).convert("RGB"))

    def flat(self, values: np.ndarray) -> np.ndarray:
        return _resize(values[None], 3 * self.side, 1).repeat(self.side // 2, 0)


class VolumePanels(Panels):
    """Three views side by side: slices through a mask, or else the maximum along each axis."""

    def picture(self, image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        volume = self.colours.picture(image)
        if mask is None:
            return self.flat(volume)
        return self._slices(volume, mask)

    def own(self, mask: np.ndarray) -> np.ndarray:
        return self._slices(mask.astype("f4"), mask) > 0

    def _slices(self, volume: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inside = np.argwhere(mask)
        centre = inside[np.square(inside - inside.mean(0)).sum(1).argmin()]
        return self._side_by_side([volume.take(at, axis) for axis, at in enumerate(centre)])

    def flat(self, values: np.ndarray) -> np.ndarray:
        return self._side_by_side([values.max(axis) for axis in range(3)])

    def _side_by_side(self, views: list[np.ndarray]) -> np.ndarray:
        squares = [_resize(view, self.side, self.side) for view in views]
        gap = np.full_like(squares[0][:, :4], 255 if squares[0].ndim == 3 else 0)
        return np.hstack([squares[0], gap, squares[1], gap, squares[2]])


def panels_of(
    sets: Sequence["ExplanationSet"],
    side: int,
    mean: Channels | None = None,
    std: Channels | None = None,
) -> list[Panels]:
    """In the same colours: exact ones if mean and std are known, or else stretched."""
    known = Normalisation.given(mean, std) or Normalisation.given(sets[0].mean, sets[0].std)
    colours = known or Normalisation.stretched([x for y in sets for x in (y.image, y.fill)])
    kind = (SignalPanels, Panels, VolumePanels)[sets[0].responsibility.ndim - 1]
    return [kind(each, colours.fitting(len(each.image)), side) for each in sets]


def fitted(picture: np.ndarray, side: int) -> np.ndarray:
    height, width = picture.shape[:2]
    scale = side / max(height, width)
    return _resize(picture, max(round(width * scale), 1), max(round(height * scale), 1))


def _resize(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    """Averages where it shrinks, and repeats where it grows."""
    image = Image.fromarray(picture if picture.dtype == np.uint8 else picture.astype("f4"))
    return np.array(image.resize((width, height), Image.Resampling.BOX))


def _around(mask: np.ndarray, reach: int) -> np.ndarray:
    """The mask moved by up to `reach` pixels each way, stacked. Outside it is empty."""
    moved = np.lib.stride_tricks.sliding_window_view(np.pad(mask, reach), mask.shape)
    return moved.reshape(-1, *mask.shape)


def draw_box(picture: np.ndarray, box: Sequence[float], scale: float) -> None:
    """White with a dark edge, just outside the box, which is in pixels before they were scaled."""
    image, (height, width) = Image.fromarray(picture), picture.shape[:2]
    left, top, right, bottom = (round(each * scale) for each in box)
    for reach, colour in ((3, "black"), (2, "white"), (1, "white")):
        low = max(left - reach, 3 - reach), max(top - reach, 3 - reach)
        high = min(right, width - 3) + reach - 1, min(bottom, height - 3) + reach - 1
        ImageDraw.Draw(image).rectangle((*low, *map(max, low, high)), outline=colour)
    picture[:] = image
