"""How the callback's sets are named, coloured and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rex_captum import ExplanationSet
from rex_captum.drawing import checked_colours

from .inputs.errors import SetupError
from .loggers import moment_of


@dataclass(frozen=True)
class Presentation:
    prefix: str
    dirpath: str | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    class_names: Sequence[str] | None

    def check(self, channels: int, classes: int) -> None:
        if self.mean is not None:
            try:
                checked_colours(self.mean, self.std, channels)
            except ValueError as error:
                raise SetupError(error) from None
        if self.class_names is not None and len(self.class_names) != classes:
            raise SetupError(
                f"class_names has {len(self.class_names)} names, but the model has {classes} "
                "classes. Give one for each."
            )

    def dress(self, each: ExplanationSet, key: str, trainer: Any) -> ExplanationSet:
        label = str(self.class_names[each.target]) if self.class_names else None
        origin = each.origin | {"run": self.prefix, **moment_of(trainer), "image": key}
        return replace(each, label=label, mean=self.mean, std=self.std, origin=origin)
