"""Finds and reads users' images."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

MAX_PIXELS = 500_000_000
PICTURE_SUFFIX = ".rex.png"
# HEIC is here to be named as unreadable: passing over a phone's photos would hide them.
IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip


def find_images(paths: Iterable[str]) -> list[Path]:
    """The files named, and the images anywhere in the folders named, each once."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        inside = (file for file in path.rglob("*") if _is_image(file.relative_to(path)))
        for file in sorted(inside) if path.is_dir() else [path]:
            if not file.is_dir():
                found.setdefault(place_of(file), file)
    if not found:
        raise ValueError("Found no images there. Name JPEG, PNG, TIFF, BMP or WebP files.")
    return list(found.values())


def place_of(file: Path) -> Path:
    """One path for a file, however its folder was named."""
    return file.absolute().parent.resolve() / file.name


def _is_image(path: Path) -> bool:
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
    ours = path.name.endswith(PICTURE_SUFFIX)
    return path.suffix.lower() in IMAGE_SUFFIXES and not hidden and not ours


def decode_image(data: bytes) -> Image.Image:
    """Upright 8-bit RGB."""
    if not data:
        raise ValueError("the file is empty. Copy it again.")
    Image.MAX_IMAGE_PIXELS = None  # Pillow reads only the header, and its limit is below ours
    try:
        width, height = Image.open(io.BytesIO(data)).size
    except (OSError, SyntaxError) as error:
        raise ValueError(
            "the file is truncated, or is not JPEG, PNG, TIFF, BMP or WebP. "
            "Copy it again, or convert it."
        ) from error
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels. Scale it down."
        )
    pixels = None
    with suppress(cv2.error):
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise ValueError(
            "the image is truncated or damaged, or its pixel type is not supported. "
            "Copy it again, or save it as PNG."
        )
    return Image.fromarray(pixels)
