"""Scales grey images of 16 bits, 32 bits or floats to 8 bits."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from .layout import Unsupported

Range = tuple[float, float]
SIXTEEN_BITS = (0.0, 65535.0)
USUAL_RANGES = {"uint16": SIXTEEN_BITS, "float32": (0.0, 1.0)}
# Below this share of its usual range, a file may as well hold 14 bits or fewer as be dark.
LEAST_USED = 1 / 4
TIFF_KINDS = {1: "u", 2: "i", 3: "f"}


def checked_range(values: Sequence[float] | None) -> Range | None:
    if values is None:
        return None
    low, high = (0.0, *values)[-2:]
    if len(values) > 2 or not -math.inf < low < high < math.inf:
        raise ValueError("--pixel_range takes the value of white, or those of black and white.")
    return low, high


def to_eight_bits(image: Image.Image, given: Range | None) -> tuple[Image.Image, Range | None]:
    """The image, and the range that it was scaled from, if it was."""
    tags = getattr(image, "tag_v2", {})
    kind = TIFF_KINDS.get(tags.get(Tag.SampleFormat, [1])[0], "u")
    if not image.mode.startswith(("I", "F")) and kind == "u":
        return image, None
    values = np.asarray(image)
    if image.mode != "F":  # Pillow's modes lose the sign and the width
        bits = tags.get(Tag.BitsPerSample, [16])[0]
        values = values.astype(f"{kind}{math.ceil(bits / 8)}")
    shown = values != image.info.get("transparency", math.nan)
    low, high = used = _range_of(values[shown], given)
    shares = (values - np.float64(low)) / (high - low)
    if tags.get(Tag.PhotometricInterpretation) == 0:  # zero is white
        shares = 1 - shares
    return Image.fromarray((255 * np.where(shown, shares, 1)).round().astype(np.uint8)), used


def _range_of(values: np.ndarray, given: Range | None) -> Range:
    if not np.isfinite(values).all():
        raise Unsupported("the image holds NaN or infinite values. Replace them.")
    chosen = given or USUAL_RANGES.get(values.dtype.name)
    least, most = (values.min(), values.max()) if values.size else (0, 0)
    fits = chosen is not None and chosen[0] <= least and most <= chosen[1]
    if chosen and fits and (given or not 0 < most < LEAST_USED * chosen[1]):
        return chosen
    doubt = "outside --pixel_range" if given else "so its range is unclear"
    raise Unsupported(
        f"its {8 * values.itemsize}-bit values run from {least:g} to {most:g}, {doubt}. Give the "
        "values of black and white, such as --pixel_range 0 4095 for 12 bits."
    )
