"""Changes that cameras, scanners and people often make to images. Each is one function."""

import random
import string
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.functional import gaussian_blur


def pixelation(image: Tensor, rng: random.Random) -> Tensor:
    small = interpolate(
        image[None], scale_factor=1 / rng.uniform(2, 4), mode="bilinear", antialias=True
    )
    return interpolate(small, image.shape[1:], mode="nearest-exact")[0]


def posterisation(image: Tensor, rng: random.Random) -> Tensor:
    levels = rng.uniform(4, 8)
    return ((image * levels).round() / levels).clamp(0, 1)


def sharpening(image: Tensor, rng: random.Random) -> Tensor:
    """An unsharp mask."""
    soft = gaussian_blur(image, [9, 9], [rng.uniform(0.8, 2)] * 2)
    return (image + rng.uniform(1.5, 4) * (image - soft)).clamp(0, 1)


def text(pen: ImageDraw.ImageDraw, width: int, height: int, rng: random.Random) -> None:
    font = ImageFont.load_default(max(rng.uniform(0.04, 0.08) * min(width, height), 14))
    words = (
        "".join(rng.choices(string.ascii_uppercase + "0123456789", k=rng.randint(2, 7)))
        for _ in "ab"
    )
    pen.text(
        (rng.uniform(0.02, 0.5) * width, rng.uniform(0.02, 0.9) * height),
        " ".join(words),
        255,
        font,
    )


def measuring_marks(pen: ImageDraw.ImageDraw, width: int, height: int, rng: random.Random) -> None:
    """Two pairs of crosses, each joined by a dotted line."""
    size = np.array([width, height])
    middle = size * [rng.uniform(0.3, 0.7), rng.uniform(0.25, 0.55)]
    arm, angle = size.min() * rng.uniform(0.012, 0.022), rng.uniform(-0.4, 0.4)
    line = max(round(arm / 3), 1)
    for turn in (angle, angle + np.pi / 2):
        reach = size * rng.uniform(0.08, 0.2) * [np.cos(turn), np.sin(turn)]
        for x, y in (middle - reach, middle + reach):
            pen.line((x - arm, y, x + arm, y), 255, line)
            pen.line((x, y - arm, x, y + arm), 255, line)
        for x, y in np.linspace(middle - reach, middle + reach, round(np.hypot(*reach) / arm)):
            pen.ellipse((x - line / 2, y - line / 2, x + line / 2, y + line / 2), 255)


Drawing = Callable[[ImageDraw.ImageDraw, int, int, random.Random], None]
# By the noun that a finding uses.
PROCESSES = {"pixelation": pixelation, "too few levels": posterisation, "sharpening": sharpening}
DRAWINGS: dict[str, Drawing] = {"text": text, "measuring marks": measuring_marks}


def opacity_of(drawing: Drawing, height: int, width: int, seed: int) -> Tensor:
    """It is drawn at twice the size, since Pillow does not smooth its lines."""
    sheet = Image.new("L", (2 * width, 2 * height))
    drawing(ImageDraw.Draw(sheet), *sheet.size, random.Random(seed))
    return torch.from_numpy(np.array(sheet.reduce(2))) / 255
