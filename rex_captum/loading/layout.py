"""Names the files of which Pillow would read only a part: pages, frames, bands or bits."""

import io

from PIL import ImageFile, TiffImagePlugin
from PIL.ExifTags import Base as Tag

MAX_BANDS = 4
PNG_DEPTH_AT = 24
JPEG2000_SIZES = b"\xff\x4f\xff\x51"
JPEG2000_DEPTH_AT = 42


class Unsupported(ValueError):
    """A sound file that is not one image with plain pixel values."""


def only_tiff_page(data: bytes) -> int:
    """The page that is no thumbnail, or 0 in other formats. Pillow opens few layouts of bands."""
    if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return 0
    is_big = data[2] == ord("+")
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if is_big else 8])
    file, directories = io.BytesIO(data), {}
    while (offset := tags.next) and offset not in directories:
        file.seek(offset)
        tags.load(file)
        directories[offset] = dict(tags)
    pages = {
        number: page
        for number, page in enumerate(directories.values())
        if not page.get(Tag.NewSubfileType, 0) & 1
    }
    _check_count(len(pages), "pages")
    number, page = next(iter(pages.items()), (0, {}))
    bands, bits = page.get(Tag.SamplesPerPixel, 1), max(page.get(Tag.BitsPerSample, [1]))
    is_grey = page.get(Tag.PhotometricInterpretation, 2) < 2
    has_alpha = any(page.get(Tag.ExtraSamples, ()))
    if bands > (1 + has_alpha if is_grey else MAX_BANDS):
        raise Unsupported(
            f"the file has {bands} bands, and is neither RGB nor grey. Save the bands that the "
            "model takes as RGB or grey, or pass them all to REX in Python."
        )
    _check_depth(bands, bits)
    return number


def check_layout(image: ImageFile.ImageFile, data: bytes) -> None:
    """What `only_tiff_page` checks, for the other formats."""
    if image.format not in ("TIFF", "MPO"):  # an MPO is a photo with its preview or gain map
        _check_count(getattr(image, "n_frames", 1), "frames")
    bands = len(image.getbands())
    if image.format == "PNG":
        _check_depth(bands, data[PNG_DEPTH_AT])
    elif image.format == "JPEG2000":
        depth = data[data.index(JPEG2000_SIZES) + JPEG2000_DEPTH_AT]
        _check_depth(bands, depth % 128 + 1)
    elif maximum := ppm_maximum(image):
        _check_depth(bands, maximum.bit_length())


def ppm_maximum(image: ImageFile.ImageFile) -> int | None:
    """What a PPM or PGM file states as white, where Pillow has to scale from it."""
    codec, *_, arguments = image.tile[0] if image.format == "PPM" else ("", None)
    return arguments[-1] if codec.startswith("ppm") and isinstance(arguments, tuple) else None


def _check_count(count: int, noun: str) -> None:
    if count > 1:
        raise Unsupported(f"the file has {count} {noun}. Save each one as a file of its own.")


def _check_depth(bands: int, bits: int) -> None:
    if bands > 1 and bits > 8:
        raise Unsupported(
            f"the file has {bits}-bit colour or alpha, of which Pillow keeps only 8 bits. "
            "Convert it to 8 bits as you did for training, or to 16-bit grey."
        )
