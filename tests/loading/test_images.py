"""Image files as people have them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile

from rex_captum.loading.depth import checked_range
from rex_captum.loading.images import decode_image


def photo(seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((64, 48), Image.Resampling.BICUBIC)


def rotated(path, upright=None):
    exif = Image.Exif()
    exif[0x0112] = 6
    (upright or photo()).rotate(90, expand=True).save(path, exif=exif.tobytes(), quality=98)


LARGE = photo().resize((256, 192))  # older libheif misplaces a turned image under 64 pixels
GREY = photo().convert("L")
PALETTE = photo().quantize()
AWKWARD = {
    "rotated.jpg": (rotated, photo(), 3),
    "rotated.png": (rotated, photo(), 0),
    "rotated.webp": (rotated, photo(), 4),
    "rotated.avif": (rotated, photo(), 3),
    "rotated.heic": (lambda path: rotated(path, LARGE), LARGE, 3),
    "rotated.tiff": (
        lambda path: photo().rotate(90, expand=True).save(path, tiffinfo={0x0112: 6}),
        photo(),
        0,
    ),
    "cmyk.jpg": (lambda path: photo().convert("CMYK").save(path, quality=98), photo(), 3),
    "progressive.jpg": (lambda path: photo().save(path, progressive=True, quality=98), photo(), 3),
    "grey.png": (GREY.save, GREY, 0),
    "palette.png": (PALETTE.save, PALETTE, 0),
    "rgba.png": (photo().convert("RGBA").save, photo(), 0),
    "deep.png": (Image.fromarray(np.array(GREY).astype(np.uint16) * 257).save, GREY, 0),
    "deep.tif": (Image.fromarray(np.array(GREY).astype(np.uint16) * 257).save, GREY, 0),
    "plain.bmp": (photo().save, photo(), 0),
    "plain.webp": (lambda path: photo().save(path, lossless=True), photo(), 0),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_files_as_people_have_them(name):
    save, clean, loss = AWKWARD[name]
    save(name)
    decoded = np.array(decode_image(Path(name).read_bytes()), float)
    assert np.abs(decoded - np.array(clean.convert("RGB"))).mean() <= loss * 1.5


RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def grey(data, pixel_range=None):
    return np.array(decode_image(data, pixel_range))[..., 0]


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "options", "shown"),
    [
        ("RGBA", (200, 0, 0, 0), "PNG", {}, 255),
        ("RGBA", (0, 0, 0, 128), "TIFF", {}, 127),
        ("RGBA", (200, 0, 0, 0), "WEBP", {"lossless": True, "exact": True}, 255),
        ("LA", (9, 0), "PNG", {}, 255),
        ("P", (200, 0, 0), "GIF", {"transparency": 0}, 255),
        ("P", (0, 0, 0), "PNG", {"transparency": b"\x80"}, 127),
        ("RGB", (1, 2, 3), "PNG", {"transparency": (1, 2, 3)}, 255),
        ("L", 9, "PNG", {"transparency": 9}, 255),
        ("I;16", 300, "PNG", {"transparency": 300}, 255),
        ("I;16", 257 * 100, "PNG", {"transparency": 257 * 100 + 1}, 100),
    ],
)
def test_transparent_pixels_are_white(mode, colour, kind, options, shown):
    data = encoded(Image.new(mode, (4, 4), colour), kind, **options)
    assert (np.array(decode_image(data)) == shown).all()


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("u2", 0, 1023), ("u2", 0, 16383), ("i2", -1024, 3071), ("i4", 0, 70000), ("f4", 0, 255)],
)
def test_an_unclear_range_is_asked_for_and_used(kind, low, high, options):
    data = tiff((low + RAMP * (high - low)).astype(kind), **options)
    with pytest.raises(ValueError, match=f"from {low} to {high}.*--pixel_range"):
        decode_image(data)
    assert np.abs(grey(data, (low, high)) - 255 * RAMP).max() <= 1
    with pytest.raises(ValueError, match="outside --pixel_range"):
        decode_image(data, (low, high / 2))


def test_a_clear_range_needs_no_flag():
    twelve_bits = b"P5 16 16 4095 " + (4095 * RAMP).astype(">u2").tobytes()
    for data in (
        tiff(RAMP.astype("f4")),
        tiff((65535 * (1 - RAMP)).astype("u2"), photometric="miniswhite"),
        b"P5 16 16 65535 " + (65535 * RAMP).astype(">u2").tobytes(),
        twelve_bits,
    ):
        assert np.abs(grey(data) - 255 * RAMP).max() <= 1
    assert (grey(twelve_bits, (0, 4095)) == grey(twelve_bits)).all()
    assert not grey(tiff(np.zeros((4, 4), "u2"))).any()


def test_a_deep_image_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = Image.fromarray(np.rot90(65535 * RAMP).astype("u2"))
    for kind in ("PNG", "TIFF"):
        assert np.abs(grey(encoded(turned, kind, exif=exif)) - 255 * RAMP).max() <= 1


@pytest.mark.parametrize("values", [[0], [5, 1], [0, 1, 2], [float("nan")], [float("inf")]])
def test_a_range_runs_from_black_to_white(values):
    with pytest.raises(ValueError, match="black and white"):
        checked_range(values)


def deep_colour_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(bytes(7)), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def frames(kind):
    return encoded(photo(), kind, save_all=True, append_images=[photo(1), photo(2)])


def bands(count, photometric, planarconfig):
    shape = (8, 8, count) if planarconfig == "contig" else (count, 8, 8)
    return tiff(np.ones(shape, "u1"), photometric=photometric, planarconfig=planarconfig)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (deep_colour_png(), "16-bit colour"),
        (tiff(np.ones((8, 8, 3), "u2"), photometric="rgb"), "16-bit colour"),
        (tiff(np.ones((8, 8, 3), "f4"), photometric="rgb"), "32-bit colour"),
        (b"P6 1 1 65535 " + bytes(6), "16-bit colour"),
        (tiff(np.full((8, 8), np.nan, "f4")), "NaN"),
        (frames("TIFF"), "3 pages"),
        (tiff(np.ones((5, 8, 8), "u1"), bigtiff=True), "5 pages"),
        *[(frames(kind), "3 frames") for kind in ("GIF", "PNG", "WEBP", "AVIF", "HEIF")],
        (bands(5, "rgb", "contig"), "5 bands"),
        (bands(13, "minisblack", "contig"), "13 bands"),
        (bands(3, "minisblack", "separate"), "3 bands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_never_cut_to_a_part(data, cause):
    with pytest.raises(ValueError, match=cause):
        decode_image(data)


def test_a_preview_is_not_a_second_image():
    phone = encoded(photo(), "MPO", save_all=True, append_images=[photo(1).resize((8, 6))])
    assert np.abs(grey(phone).astype(int) - np.array(photo())[..., 0]).mean() < 9
    with tifffile.TiffWriter("scan.tif") as scan:
        scan.write(np.zeros((2, 2), "u1"), subfiletype=1)
        scan.write(np.array(photo()))
    assert np.array_equal(decode_image(Path("scan.tif").read_bytes()), photo())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM"])
def test_a_truncated_file_is_refused_even_where_training_code_allows_it(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded(photo(), kind)
    assert decode_image(data).size == photo().size
    with pytest.raises(ValueError, match="truncated"):
        decode_image(data[: len(data) * 3 // 4])


def test_heic_without_its_plug_in_names_the_extra(monkeypatch):
    data = encoded(photo(), "HEIF")
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(ValueError, match=r"rex-captum\[heic\]"):
        decode_image(data)
