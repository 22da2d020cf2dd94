"""Which part of a photo a model's input shows, and masks back in the photo's own pixels."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

Turn = Image.Transpose
# What takes an upright picture back to a file of each EXIF orientation.
TURNED_BACK = {
    2: Turn.FLIP_LEFT_RIGHT, 3: Turn.ROTATE_180, 4: Turn.FLIP_TOP_BOTTOM, 5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90, 7: Turn.TRANSVERSE, 8: Turn.ROTATE_270,
}  # fmt: skip


class Framing(NamedTuple):
    """How a photo became a model's input.

    Attributes:
        size: The upright photo's width and height.
        shown: The left, top, right and bottom of the input, in that photo's pixels.
    """

    size: tuple[int, int]
    shown: tuple[float, ...]
    orientation: int

    @classmethod
    def of(cls, photo: Image.Image, crop: Callable[[Image.Image], Tensor]) -> "Framing":
        return cls(photo.size, _shown(photo.size, crop), photo.info["orientation"])

    def in_photo(self, mask: np.ndarray) -> Image.Image:
        """White where the mask is, on the pixels as the file stores them."""
        left, top, right, bottom = self.shown
        across, down = mask.shape[1] / (right - left), mask.shape[0] / (bottom - top)
        moves = (across, 0, -left * across, 0, down, -top * down)
        picture = Image.fromarray(255 * mask.astype(np.uint8))
        picture = picture.transform((self.size[0], self.size[1]), Image.Transform.AFFINE, moves)
        turn = TURNED_BACK.get(self.orientation)
        return picture if turn is None else picture.transpose(turn)


@lru_cache(maxsize=64)
def _shown(size: tuple[int, int], crop: Callable[[Image.Image], Tensor]) -> tuple[float, ...]:
    """Ramps are sent through the preprocessing, so that this holds for any scaling, crop or pad."""

    def through(levels: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(levels.round().astype(np.uint8))
        return crop(picture.resize(size, Image.Resampling.NEAREST).convert("RGB"))[0].numpy()

    black, white = (through(np.full((1, 1), level)) for level in (0, 255))
    is_photo = abs(white - black) > abs(white - black).max() / 2
    ends = []
    for axis, length in enumerate(size):
        ramp = 255 * (np.arange(length) + 0.5) / length
        levels = through(ramp[:, None] if axis else ramp[None]) - black
        places = np.indices(levels.shape)[1 - axis][is_photo] + 0.5
        levels = length * levels[is_photo] / (white - black)[is_photo]
        # Near the photo's edge, a filter bends the ramp.
        inner = abs(places - places.mean()) <= max(0.4 * np.ptp(places), 0.5)
        terms = np.stack([places[inner], np.ones(inner.sum())], 1)
        slope, start = np.linalg.lstsq(terms, levels[inner], rcond=None)[0]
        end = start + slope * is_photo.shape[1 - axis]
        if end - start < 1:  # too little of the ramp shows to have a slope
            start, end = (start + end - 1) / 2, (start + end + 1) / 2
        noise = max(length / 500, slope / 10)
        ends.append([_snapped(each, length, noise) for each in (start, end)])
    return ends[0][0], ends[1][0], ends[0][1], ends[1][1]


def _snapped(place: float, length: int, noise: float) -> float:
    edges = [edge for edge in (0, length) if abs(place - edge) < noise]
    return float(edges[0] if edges else round(place, 2))
