"""The image files that a command is given, and the model that they are for."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm

from rex_captum import REX, REXConfig
from rex_captum.engine import NotAClassifier
from rex_captum.loading.depth import checked_range
from rex_captum.loading.image_files import find_images, printable, read_file
from rex_captum.loading.images import decode_image
from rex_captum.loading.labels import true_labels
from rex_captum.loading.models import ModelOptions, load_model
from rex_captum.shortcuts import numbered_names

IMAGES_TRIED = 16


class Photos:
    """It refuses a model that fits none of them.

    Attributes:
        classes: How many the model has, or None for a detector.
        truths: The true class of each file that has one.
        names: Those of the classes, from the model or else from the labels.
    """

    def __init__(
        self,
        paths: list[str],
        options: ModelOptions,
        config: REXConfig,
        pixel_range: list[float] | None,
    ) -> None:
        self.pixel_range, self.found = checked_range(pixel_range), find_images(paths)
        self.model = model = load_model(options)
        print(model, file=sys.stderr)
        self.config = replace(config, multilabel=config.multilabel or model.is_multilabel)
        self.classes = classes = self._classes()
        if model.class_names and classes not in (None, len(model.class_names)):
            raise ValueError(
                f"--class_names has {len(model.class_names)} names, but the model has {classes} "
                "classes. Give one name a line, with no heading."
            )
        labels = true_labels(self.found, paths, model.class_names, classes) if classes else {}
        self.truths = {path: target for path, (target, _) in labels.items()}
        self.names = numbered_names(model.class_names) or dict(labels.values())

    def decode(self, path: Path) -> Image.Image:
        return decode_image(read_file(path), self.pixel_range)

    def readable(self, paths: Iterable[Path]) -> Iterator[Tensor]:
        for path in paths:
            with suppress(OSError, ValueError):
                yield self.model.prepare(self.decode(path))

    def made_up(self) -> list[Tensor]:
        """Saved answers depend on these pixels. NumPy never changes RandomState's stream."""
        random, images = np.random.RandomState(0), []
        for side, brightest in ((2, 256), (4, 64), (8, 160), (32, 256)):
            blocks = Image.fromarray(random.randint(0, brightest, (side, side, 3)).astype(np.uint8))
            images.append(self.model.prepare(blocks.resize((256, 256), Image.Resampling.NEAREST)))
        return images

    def _classes(self) -> int | None:
        """One image that works is enough."""
        rex, real = REX(self.model.network, self.config), self.readable(self.found.files.values())
        for image in chain(self.made_up(), islice(real, IMAGES_TRIED)):
            try:
                return rex.predict(image[None].to(self.model.device)).classes
            except NotAClassifier as error:
                if error.task == "boxes":
                    return None
                cause = f"{error} The command takes classifiers and detectors, so use Python."
            except (TypeError, ValueError) as error:
                cause = str(error)
            except Exception as error:
                cause = (
                    f"The model fails on an input of shape {(1, *image.shape)}: {error}\n"
                    "Check --size. For a model of grey images, give --mean one value."
                )
        raise ValueError(cause)


def tell(path: Path, cause: str) -> None:
    tqdm.write(f"{printable(path)}: {cause}", sys.stderr)
