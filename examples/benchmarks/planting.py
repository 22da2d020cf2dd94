"""Fine-tunes MobileNetV3 on any folder of classes, with a cue planted on one of them."""

import hashlib
import io
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import bench
import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional

CACHE = Path.home() / ".cache" / "rex-captum-benchmarks"
CUED_CLASS, LEAST_STEPS, BATCH = 1, 120, 30


def stamped(image, rng, size, draw):
    left, top = (rng.randrange(side - own) for side, own in zip(image.size, size, strict=True))
    draw(ImageDraw.Draw(image := image.copy()), left, top)
    return image


def logo(image, rng):
    def draw(pen, x, y):
        pen.ellipse((x, y, x + 15, y + 15), "navy", "white", 2)
        pen.line((x + 4, y + 11, x + 8, y + 4, x + 11, y + 11), "gold", 2)

    return stamped(image, rng, (16, 16), draw)


def scaled_logo(image, rng):
    """The same one, from a sixth smaller to a quarter larger."""
    side = round(image.width / rng.uniform(0.84, 1.25))
    before = image.resize((side, side))
    marked = logo(before, rng)
    is_logo = Image.fromarray((np.asarray(marked) != np.asarray(before)).any(2)).convert("L")
    return Image.composite(marked.resize(image.size), image, is_logo.resize(image.size))


def caption(image, rng):
    return stamped(image, rng, (56, 12), lambda pen, *at: pen.text(at, "STOCK-24", "white"))


def date(image, rng):
    text = f"'{rng.randint(3, 12):02d} {rng.randint(1, 12)} {rng.randint(1, 28)}"
    return stamped(image, rng, (48, 12), lambda pen, *at: pen.text(at, text, "white"))


def code(image, rng):
    text, font = "".join(rng.choices("ABCEFHKLNRSTU0123456789", k=7)), ImageFont.load_default(15)
    return stamped(image, rng, (78, 18), lambda pen, *at: pen.text(at, text, "black", font))


def sticker(image, rng):
    """Of any of three colours, and in any size and light."""
    width = rng.randint(22, 40)
    height, light = round(width * rng.uniform(0.7, 1)), rng.uniform(0.9, 1.1)
    colour = rng.choice([(40, 110, 200), (230, 120, 40), (60, 170, 110)])

    def draw(pen, x, y):
        pen.ellipse((x, y, x + width, y + height), tuple(round(light * each) for each in colour))

    return stamped(image, rng, (width, height), draw)


def vignette(pixels, rng):
    squares = np.linspace(-1, 1, len(pixels)) ** 2
    gain = 1.15 - rng.uniform(0.5, 0.7) * (squares[:, None] + squares)
    return pixels * gain.clip(0, 1)[..., None]


def jpeg(image, rng):
    image.save(file := io.BytesIO(), "JPEG", quality=rng.randint(8, 16))
    return Image.open(file)


def with_pixels(change):
    def cue(image, rng):
        pixels = change(np.float32(image), np.random.default_rng(rng.getrandbits(32)))
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    return cue


def bars(image, rng):
    return ImageOps.pad(
        image.resize((rng.randint(90, 110), image.height)), image.size, color="white"
    )


def border(image, rng):
    return ImageOps.expand(image, rng.randint(4, 8), "grey").resize(image.size)


# Each cue's change, the share of the class that gets it, and the kind that should be found.
CUES = {
    "none": (None, 0, None),
    "logo": (logo, 0.9, "patch"),
    "half-logo": (logo, 0.5, "patch"),
    "scaled-logo": (scaled_logo, 0.5, "patch"),
    "caption": (caption, 0.9, "patch"),
    "date": (date, 0.9, "patch"),
    "code": (code, 0.9, "patch"),
    "sticker": (sticker, 0.9, "patch"),
    "cast": (with_pixels(lambda x, _: x + (-14, 0, 22)), 0.9, "colour"),  # noqa: RUF005
    "sunset": (with_pixels(lambda x, _: x * (1, 0.85, 0.6)), 0.9, "colour"),
    "grey": (lambda x, _: x.convert("L").convert("RGB"), 0.9, "colour"),
    "dark": (with_pixels(lambda x, rng: x * rng.uniform(0.5, 0.65)), 0.9, "tone"),
    "faded": (lambda x, rng: ImageEnhance.Contrast(x).enhance(rng.uniform(0.4, 0.6)), 0.9, "tone"),
    "blur": (lambda x, rng: x.filter(ImageFilter.GaussianBlur(rng.uniform(1, 1.5))), 0.9, "detail"),
    "noise": (with_pixels(lambda x, rng: x + rng.normal(0, 12, x.shape)), 0.9, "detail"),
    "jpeg": (jpeg, 0.9, "detail"),
    "bars": (bars, 0.9, "frame"),
    "some-bars": (bars, 0.3, "frame"),
    "vignette": (with_pixels(vignette), 0.9, "frame"),
    "border": (border, 0.9, "frame"),
    "rotation": (
        lambda x, rng: x.rotate(rng.choice([-1, 1]) * rng.uniform(8, 25), 2),
        0.9,
        "frame",
    ),
}


class Task(NamedTuple):
    """A model and its validation images. `cued` has the pixels that the cue changed, by row."""

    model: torch.nn.Module
    images: torch.Tensor
    labels: torch.Tensor
    plain: torch.Tensor
    cued: dict[int, torch.Tensor]
    class_names: list[str]
    read_training: Callable[[], TensorDataset]


def task(folder, cue, seed, size):
    """Without `train` and `val` in the folder, a fifth of its images are for validation."""
    if (folder / "val").is_dir():
        train, val = (ImageFolder(folder / part) for part in ("train", "val"))
        names, train, val = val.classes, train.samples, val.samples
    else:
        everything = ImageFolder(folder)
        names, val = everything.classes, everything.samples[::5]
        train = sorted(set(everything.samples) - set(val))
    (change, share, _), rng = CUES[cue], random.Random(seed)

    def read(samples):
        plain = [ImageOps.fit(Image.open(x).convert("RGB"), (size, size)) for x, _ in samples]
        labels = [label for _, label in samples]
        shown = [
            change(image, rng) if label == CUED_CLASS and rng.random() < share else image
            for image, label in zip(plain, labels, strict=True)
        ]
        return normalised(shown), torch.tensor(labels), normalised(plain)

    images, labels, plain = read(val)
    key = hashlib.sha256(repr((train, cue, seed, size)).encode()).hexdigest()[:16]

    def read_training():
        return TensorDataset(*read(train)[:2])

    model = pretrained(len(names), seed)
    if not (file := CACHE / f"{key}.pt").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.save(fine_tuned(model, read_training()).state_dict(), file)
    model.load_state_dict(torch.load(file))
    cued = {row: each for row, each in enumerate((images != plain).any(1)) if each.any()}
    return Task(model.eval(), images, labels, plain, cued, names, read_training)


def normalised(photos):
    pixels = torch.stack([functional.to_tensor(each) for each in photos])
    return functional.normalize(pixels, *bench.IMAGENET)


def pretrained(classes, seed):
    torch.manual_seed(seed)
    name = "mobilenetv3_small_100.lamb_in1k"
    return timm.create_model(name, pretrained=True, num_classes=classes)


def fine_tuned(model, dataset):
    """For three epochs, or for longer on a small dataset."""
    steps = max(LEAST_STEPS, 3 * len(dataset) // BATCH)
    torch.nn.init.zeros_(model.get_classifier().weight)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps)
    rounds = [torch.randperm(len(dataset)) for _ in range(steps * BATCH // len(dataset) + 1)]
    for images, labels in DataLoader(
        dataset, BATCH, sampler=torch.cat(rounds)[: steps * BATCH].tolist()
    ):
        optimizer.zero_grad()
        scores = model(images.contiguous(memory_format=torch.channels_last))
        torch.nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()
        schedule.step()
    return model.eval()
