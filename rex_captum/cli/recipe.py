"""The model and the settings that all results in a folder share, and a first try of the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rex_captum import REX, ExplanationSet, REXConfig, targets
from rex_captum.engine import NotAClassifier
from rex_captum.loading.depth import USUAL_RANGES, Range
from rex_captum.loading.models import LoadedModel
from rex_captum.methods import answers_of, each_or_error
from rex_captum.version import VERSION

ANSWERS_KEPT = 16
# Above what another device or thread count changes, and below what training does.
TOLERANCE = 0.01


class Recipe:
    def __init__(
        self,
        model: LoadedModel,
        config: REXConfig,
        parts: Mapping[str, str | None],
        pixel_range: Range | None,
        threshold: float,
    ) -> None:
        self.model, self.pixel_range, self.threshold = model, pixel_range, threshold
        self.settings = _settings(config, parts)
        self.origin: dict[str, Any] = {
            "model": model.name,
            "weights": model.weights_file,
            "model_sha256": model.fingerprint(),
            "model_answers": _made_up_answers(model),
        }
        self._repeats: bool | None = None
        settings = self.settings | {"pixel_range": pixel_range, "threshold": threshold}
        self.facts: dict[str, Any] = {
            "release": VERSION,
            "model": self.origin,
            "settings": settings,
        }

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
        if "model_answers" in saved.origin:
            return _are_close(saved.origin["model_answers"], self.origin["model_answers"])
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


def check_fit(model: LoadedModel, config: REXConfig, real_images: Iterable[Tensor]) -> int | None:
    """The number of classes, or None for a detector. One image that works is enough."""
    rex = REX(model.network, config)
    for image in chain(_made_up(model), real_images):
        try:
            classes = rex.predict(image[None].to(model.device)).classes
        except NotAClassifier as error:
            if error.task == "boxes":
                return None
            cause = f"{error} The command takes classifiers and detectors, so do that in Python."
        except (TypeError, ValueError) as error:
            cause = str(error)
        except Exception as error:
            cause = (
                f"The model fails on an input of shape {(1, *image.shape)}: {error}\n"
                "Check --size. For a model of grey images, give --mean one value."
            )
        else:
            break
    else:
        raise ValueError(cause)
    if model.class_names and len(model.class_names) != classes:
        raise ValueError(
            f"--class_names has {len(model.class_names)} names, but the model has {classes} "
            "classes. Give one name a line, with no heading."
        )
    return classes


def _made_up_answers(model: LoadedModel) -> list[float]:
    """A few numbers that follow its scores on made-up images, whatever holds its weights."""

    def scores(images: Sequence[Tensor]) -> list[Tensor]:
        return list(
            answers_of(
                model.network, REXConfig(), torch.stack(list(images)).to(model.device)
            ).scores
        )

    rows = [row for row in each_or_error(scores, _made_up(model)) if isinstance(row, Tensor)]
    values = torch.cat([torch.zeros(0), *rows]).nan_to_num(neginf=0).double().numpy()
    # A random projection keeps distances, and is small enough to go into every set.
    return (np.random.RandomState(0).randn(ANSWERS_KEPT, len(values)) @ values).tolist()


def _are_close(answers: Sequence[float], others: Sequence[float]) -> bool:
    return bool(np.linalg.norm(np.subtract(answers, others)) <= TOLERANCE * np.linalg.norm(answers))


def _repeats(model: LoadedModel, saved: ExplanationSet) -> bool:
    """Whether the model says of a saved image what its set records."""
    rex, image = REX(model.network, saved.config), saved.image[None].to(model.device)
    everything = torch.ones(saved.image.shape[1:], dtype=torch.bool)
    confidence = rex.verify(image, [everything])[0].confidences.item()
    same_class = rex.predict(image).targets[0].index == saved.target
    return same_class and abs(confidence - saved.confidence) <= TOLERANCE


def _made_up(model: LoadedModel) -> list[Tensor]:
    """Saved answers depend on these pixels. NumPy never changes RandomState's stream."""
    random = np.random.RandomState(0)
    blocks = [
        random.randint(0, brightest, (side, side, 3)).astype(np.uint8)
        for side, brightest in ((2, 256), (4, 64), (8, 160), (32, 256))
    ]
    return [
        model.prepare(Image.fromarray(each).resize((256, 256), Image.Resampling.NEAREST))
        for each in blocks
    ]
