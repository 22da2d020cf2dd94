"""The callback's arguments, which its own docstring describes, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rex_captum import REXConfig
from rex_captum.config import checked_config, checked_count, checked_number
from rex_captum.methods import check_preset
from rex_captum.normalisation import Normalisation
from rex_captum.removal import checked_removal
from rex_captum.shortcuts import MOST_IMAGES, checked_changes, checked_subjects

DEFAULT_SAMPLE = 32
FORWARD_FN_FIX = (
    "Pass forward_fn=lambda module, images, *args, **kwargs: ..., which takes the batch's images, "
    "prepares them as the validation step does and returns the logits."
)


class SetupError(ValueError):
    """The callback's arguments do not fit the module or its data, so no run can work."""


class Mismatch(ValueError):
    def __init__(self, wrong: int, total: int) -> None:
        super().__init__(
            f"REX would explain other predictions than the validation step got, on {wrong} of "
            f"{total} images. The step must prepare the images or call the model in another way, "
            f"or the model must change between the step and the end of the run. {FORWARD_FN_FIX}"
        )


@dataclass(eq=False, repr=False)
class Options:
    num_images: int | None = DEFAULT_SAMPLE
    every_n_epochs: int | None = None
    config: REXConfig | None = None
    forward_fn: Callable[..., Any] | None = None
    batch_fn: Callable[[Any], Any] | None = None
    prefix: str = "rex"
    dirpath: str | Path | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    class_names: Sequence[str] | None = None
    dataloader_idx: int | None = None
    removal: str | Callable[..., Any] | None = None
    ranking: str | Callable[..., Any] | None = None
    scan_images: int = MOST_IMAGES
    target_fn: Callable[[Any, Any], Any] | None = None
    subjects: Any = None
    cues: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.num_images = checked_count("num_images", self.num_images)
        self.every_n_epochs = checked_count("every_n_epochs", self.every_n_epochs)
        checked_number("scan_images", self.scan_images, int, 0)
        self.config, self.cues = checked_config(self.config), checked_changes(self.cues)
        self.normalisation = Normalisation.given(self.mean, self.std)
        self.removal = checked_removal(self.removal)
        checked_subjects(self.subjects)
        if not (self.ranking is None or callable(self.ranking)):
            check_preset(self.ranking)
        if not (self.target_fn is None or callable(self.target_fn)):
            raise TypeError(f"target_fn must take (output, batch), and is {self.target_fn!r}.")

    def check_fit(self, channels: int, classes: int) -> None:
        if self.normalisation is not None:
            try:
                self.normalisation.fitting(channels)
            except ValueError as error:
                raise SetupError(error) from None
        if self.class_names is not None and classes not in (0, len(self.class_names)):
            raise SetupError(
                f"class_names has {len(self.class_names)} names, but the model has {classes} "
                "classes. Give one for each."
            )
