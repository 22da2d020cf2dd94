"""Scans all the images for those that carry cues. That needs no model."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..loading.datasets import Example
from ..normalisation import Normalisation, in_eight_bits
from .kinds import Cue
from .sources import Source, in_batches

THUMBNAIL_SIDE, MOST_THUMBNAILS = 80, 200


def carriers_of(cues: Sequence[Cue], source: Source, scale: Normalisation) -> list[dict[str, Any]]:
    """For each cue, the fields of its `Shortcut` that tell of them."""
    if not cues:
        return []

    def scan() -> list[list[tuple[Example, Any]]]:
        found: list[list[tuple[Example, Any]]] = [[] for _ in cues]
        for examples, images in in_batches(source.scan(), source.batch_pixels):
            pixels = scale.to_pixels(images.cpu())
            on_device = pixels.to(source.device)
            for cue, carriers in zip(cues, found, strict=True):
                spots = cue.find(on_device, source.subjects.looks)
                for row in compress(range(len(spots)), spots):
                    small = _thumbnail(pixels[row]) if len(carriers) < MOST_THUMBNAILS else None
                    carriers.append((examples[row], (spots[row], small)))
        return found

    def facts(by_process: Sequence[list[tuple[Example, Any]]]) -> dict[str, Any]:
        carriers = source.placed([pair for some in by_process for pair in some])
        carriers.sort(key=lambda pair: (pair[0].index is None, pair[0].index or 0, pair[0].key))
        return {
            "carriers": [example.index for example, _ in carriers],
            "names": [example.file for example, _ in carriers],
            "boxes": [spot for _, (spot, _) in carriers if isinstance(spot, tuple)] or None,
            "thumbnails": [small for _, (_, small) in carriers],
        }

    scanned = source.gather(scan)
    count = source.count()  # only now are all unreadable files known
    return [facts(each) | {"images": count} for each in zip(*scanned, strict=True)]


def _thumbnail(pixels: Tensor) -> Tensor:
    longest = max(*pixels.shape[1:], THUMBNAIL_SIDE)
    height, width = (max(each * THUMBNAIL_SIDE // longest, 1) for each in pixels.shape[1:])
    return in_eight_bits(adaptive_avg_pool2d(pixels, (height, width)))
