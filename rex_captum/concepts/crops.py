"""A region with some of its surroundings, and its picture."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import binary_dilation, find_objects
from torch import Tensor

from ..drawing.panels import colour_of, fitted
from ..normalisation import AS_PIXELS, in_eight_bits

WITH_CONTEXT = 1.4  # a crop's side, over the region's longer one
LEAST_SHARE = 0.2  # of the image's side
DIMMED = 0.7


class Crop(NamedTuple):
    """`pixels` are in 8 bits, (C, height, width), from `left` and `top` of their image."""

    pixels: Tensor
    left: int
    top: int

    @classmethod
    def around(cls, pixels: Tensor, mask: Tensor) -> "Crop":
        """A square, as far as the image allows."""
        (spans,) = find_objects(mask.numpy().astype(np.uint8))
        longer = max(span.stop - span.start for span in spans)
        side = round(max(WITH_CONTEXT * longer, LEAST_SHARE * max(mask.shape)))
        top, left = (
            max(min((span.start + span.stop - side) // 2, length - side), 0)
            for span, length in zip(spans, mask.shape, strict=True)
        )
        return cls(in_eight_bits(pixels[:, top : top + side, left : left + side]), left, top)

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns in the image."""
        height, width = self.pixels.shape[1:]
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def picture(self, mask: Tensor, side: int, colour: int) -> np.ndarray:
        """RGB, with the image's mask outlined, and what lies outside it dimmed."""
        inside = fitted(mask[self.window].to(torch.float32).numpy(), side) > 0.5
        photo = Image.fromarray(AS_PIXELS.picture(self.pixels.numpy() / 255))
        picture = np.array(photo.resize(inside.shape[::-1], Image.Resampling.BICUBIC))
        picture[~inside] = DIMMED * picture[~inside]
        picture[binary_dilation(inside, iterations=2) & ~inside] = colour_of(colour)
        return picture
