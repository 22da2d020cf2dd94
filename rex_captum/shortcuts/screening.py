"""Picks the likeliest of many classes, with one pass an image and a few small windows a class."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .cues import tones
from .matching import Scanner
from .sources import Source
from .store import FEWEST_IN_CLASS
from .suspects import busiest_windows

IMAGES_A_CLASS = 20
IMAGES_WITH_WINDOWS = 3
FOR_PATCHES, FOR_COLOURS = 12, 4
MOST_CLASSES = FOR_PATCHES + FOR_COLOURS
STRANGERS = 8
OTHER_IMAGES = 128


@dataclass
class _Sketch:
    indices: list[int] = field(default_factory=list)
    windows: list[Tensor] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)  # of each window, in later images
    tones: list[list[float]] = field(default_factory=list)

    def add(self, index: int, image: Tensor) -> None:
        scanner = Scanner(image)
        for window, scores in zip(self.windows, self.scores, strict=True):
            scores.append(scanner.best(window, (1.0,))[0].score)
        if len(self.indices) < IMAGES_WITH_WINDOWS:
            self.windows += busiest_windows(image)[0]
            self.scores += [[] for _ in self.windows[len(self.scores) :]]
        self.indices.append(index)
        self.tones.append(tones(image)[0].mean(0).tolist())

    def recurrence(self, strangers: Scanner) -> float:
        """By how much a window's second best match beats its second best in other images."""
        return max(
            sorted(scores)[-2] - sorted(strangers.best(window, (1.0,)))[-2].score
            for window, scores in zip(self.windows, self.scores, strict=True)
        )


def likeliest(source: Source, strangers: Tensor) -> tuple[list[int], set[int], int]:
    """The classes to judge, the indices of images to judge them on, and how many classes occur."""
    sketches: dict[int, _Sketch] = defaultdict(_Sketch)
    for indices, images in source:
        for index, image, target in zip(indices, images, source.classes(images), strict=True):
            if target is not None and len(sketches[target].indices) < IMAGES_A_CLASS:
                sketches[target].add(index, image[None].float())
    enough = {key: each for key, each in sketches.items() if len(each.indices) >= FEWEST_IN_CLASS}
    chosen = list(enough)
    if len(enough) > MOST_CLASSES:
        scanner = Scanner(strangers.to(source.device))
        recurring = sorted(enough, key=lambda key: -enough[key].recurrence(scanner))
        colours = torch.tensor([torch.tensor(x.tones).mean(0).tolist() for x in enough.values()])
        colours -= colours.median(0).values
        oddness = (colours @ torch.linalg.pinv(colours.T @ colours) * colours).sum(1)
        odd = [chosen[place] for place in oddness.topk(FOR_COLOURS).indices]
        chosen = list(dict.fromkeys(recurring[:FOR_PATCHES] + odd))
    others = [each.indices[0] for key, each in sketches.items() if key not in chosen]
    wanted = {index for key in chosen for index in enough[key].indices}
    return chosen, wanted | set(others[:OTHER_IMAGES]), len(sketches)
