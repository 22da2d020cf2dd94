"""The model and the settings that all results in a folder share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rex_captum import REX, ExplanationSet, REXConfig, targets
from rex_captum.loading.depth import USUAL_RANGES
from rex_captum.loading.models import LoadedModel
from rex_captum.methods import answers_of, each_or_error
from rex_captum.storage import Record
from rex_captum.version import VERSION

from .photos import Photos

ANSWERS_KEPT = 16
# Above what another device or thread count changes, and below what training does.
TOLERANCE = 0.01


class Recipe:
    def __init__(self, photos: Photos, parts: Mapping[str, str | None], threshold: float) -> None:
        self.model, self.pixel_range, self.threshold = photos.model, photos.pixel_range, threshold
        self.settings = _settings(photos.config, parts)
        self.origin: dict[str, Any] = {
            "model": self.model.name,
            "weights": self.model.weights_file,
            "model_sha256": self.model.fingerprint(),
            "model_answers": _made_up_answers(self.model, photos.made_up()),
        }
        self._repeats: bool | None = None

    def recorded(self, record: Record) -> Record:
        settings = self.settings | {"pixel_range": self.pixel_range, "threshold": self.threshold}
        return replace(record, release=VERSION, model=self.origin, settings=settings)

    def difference(self, saved: ExplanationSet) -> str | None:
        """What else `saved` is a result of, in words."""
        if not self._is_same_model(saved):
            return "another model (its weights, code, preprocessing or class names differ)"
        changes = self._changed_settings(saved)
        return f"other settings ({'; '.join(changes)})" if changes else None

    def _changed_settings(self, saved: ExplanationSet) -> list[str]:
        then, now = _settings(saved.config, saved.origin), dict(self.settings)
        used = saved.origin.get("pixel_range")  # None in an 8-bit image's set
        if used and (self.pixel_range or tuple(used) not in USUAL_RANGES.values()):
            then["pixel_range"], now["pixel_range"] = tuple(used), self.pixel_range
        if isinstance(saved.goal, targets.Box):
            then["threshold"], now["threshold"] = saved.goal.threshold, self.threshold
        return [f"{key} was {then[key]}, is {now[key]}" for key in now if then[key] != now[key]]

    def _is_same_model(self, saved: ExplanationSet) -> bool:
        if saved.origin["model_sha256"] != self.origin["model_sha256"]:
            return False
        if then := saved.origin.get("model_answers"):
            return math.dist(then, self.origin["model_answers"]) <= TOLERANCE * math.hypot(*then)
        if self._repeats is None:  # a set without answers is tried on the model
            self._repeats = _repeats(self.model, saved)
        return self._repeats


def _settings(config: REXConfig, parts: Mapping[str, Any]) -> dict[str, Any]:
    """All that can change a result. The flags have None for a default."""
    # A folder keeps the fills that it has, however they were chosen.
    removal = parts.get("removal")
    return asdict(config) | {
        "batch_size": None,
        "removal": "flat" if removal in (None, "baselines", "measured") else removal,
        "ranking": parts.get("ranking") or "responsibility",
    }


def _made_up_answers(model: LoadedModel, made_up: list[Tensor]) -> list[float]:
    """A few numbers that follow its scores on made-up images, whatever holds its weights."""

    def scores(images: Sequence[Tensor]) -> list[Tensor]:
        batch = torch.stack(list(images)).to(model.device)
        return list(answers_of(model.network, REXConfig(), batch).scores)

    rows = [row for row in each_or_error(scores, made_up) if isinstance(row, Tensor)]
    values = torch.cat([torch.zeros(0), *rows]).nan_to_num(neginf=0).double().numpy()
    # A random projection keeps distances, and is small enough to go into every set.
    return (np.random.RandomState(0).randn(ANSWERS_KEPT, len(values)) @ values).tolist()


def _repeats(model: LoadedModel, saved: ExplanationSet) -> bool:
    """Whether the model says of a saved image what its set records."""
    rex, image = REX(model.network, saved.config), saved.image[None].to(model.device)
    everything = torch.ones(saved.image.shape[1:], dtype=torch.bool)
    confidence = rex.verify(image, [everything])[0].confidences.item()
    same_class = rex.predict(image).targets[0].index == saved.target
    return same_class and abs(confidence - saved.confidence) <= TOLERANCE
