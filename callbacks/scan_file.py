"""Validation images that wait on disk for the search for shortcuts, where memory is too small."""

import os
import tempfile
import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from .inputs.classifier import ModelInput
from .selection import Candidate


class Stored(NamedTuple):
    """Where an image is in the file, and how to scale its 8 bits back."""

    without_image: ModelInput
    shape: torch.Size
    offset: int
    low: float
    step: float


class ScanFile:
    """It holds a byte for each value, and goes with this object."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.entries: dict[Candidate, Stored] = {}

    def add(self, candidate: Candidate, given: ModelInput) -> None:
        image = given.image
        if not image.isfinite().all():
            return
        low, high = map(float, image.aminmax())
        step, offset = (high - low) / 255 or 1, self._file.seek(0, os.SEEK_END)
        np.save(self._file, ((image.float() - low) / step).round().byte().numpy())
        rest = replace(given, arguments=given.arguments.on(image.new_zeros(1, 0)), batch=None)
        self.entries[candidate] = Stored(rest, image.shape, offset, low, step)

    def read(self, candidate: Candidate) -> ModelInput:
        stored = self.entries[candidate]
        self._file.seek(stored.offset)
        image = torch.from_numpy(np.load(self._file)) * stored.step + stored.low
        return stored.without_image.showing(image, channel_axis=1)
