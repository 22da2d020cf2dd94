"""A report's pictures. Each is stored once, however many epochs show it."""

import base64
import hashlib
import io
import math
from typing import Any

import numpy as np
from PIL import Image

# The pixels of all photos together. More would make the page slow to open.
TOTAL_PIXELS = 10_000 * 100**2
LARGEST_SIDE = 448
QUALITY = 80
LOSSLESS_COST = 12  # in bytes a pixel, over that of a lossy picture


class Album:
    """`side` is the longest that a photo may have, so that the page's size is bounded."""

    def __init__(self, sets: int) -> None:
        self.side = min(math.isqrt(TOTAL_PIXELS // sets), LARGEST_SIDE)
        self.urls: list[str] = []
        self._numbers: dict[tuple[object, ...], int] = {}

    def add(self, picture: np.ndarray, is_smooth: bool = False) -> int:
        """Its number. A small one is kept exactly, unless it is smooth."""
        key = hashlib.sha256(picture.tobytes()).digest(), picture.shape
        if key not in self._numbers:
            is_small = not is_smooth and LOSSLESS_COST * picture[..., 0].size <= self.side**2
            options: Any = {"quality": QUALITY, "lossless": is_small, "method": 2}
            Image.fromarray(picture).save(file := io.BytesIO(), "webp", **options)
            self._numbers[key] = len(self.urls)
            self.urls.append(f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}")
        return self._numbers[key]
