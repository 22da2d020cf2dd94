"""The callback's arguments, once they are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rex_captum import REXConfig
from rex_captum.drawing import checked_colours
from rex_captum.removal import Removal

DEFAULT_SAMPLE = 32


class SetupError(ValueError):
    """The callback's arguments do not fit the module or its data, so no run can work."""


@dataclass(frozen=True, kw_only=True)
class Options:
    num_images: int | None
    scan_images: int
    config: REXConfig
    removal: Removal | None
    ranking: str | Callable[..., Any] | None
    forward_fn: Callable[..., Any] | None
    batch_fn: Callable[[Any], Any] | None
    target_fn: Callable[[Any, Any], Any] | None
    subjects: Any
    cues: dict[str, Callable[..., Any]]
    prefix: str
    dirpath: str | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    class_names: list[str] | None

    def check_fit(self, channels: int, classes: int) -> None:
        if self.mean is not None:
            try:
                checked_colours(self.mean, self.std, channels)
            except ValueError as error:
                raise SetupError(error) from None
        if self.class_names is not None and classes not in (0, len(self.class_names)):
            raise SetupError(
                f"class_names has {len(self.class_names)} names, but the model has {classes} "
                "classes. Give one for each."
            )
