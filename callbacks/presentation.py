"""How the callback's sets are named, coloured and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rex_captum import ExplanationSet
from rex_captum.drawing import checked_colours

from .inputs.errors import SetupError
from .loggers import moment_of
from .sample import Candidate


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

    def name_of(self, target: int | None) -> str | None:
        return str(self.class_names[target]) if self.class_names and target is not None else None

    def dress(self, each: ExplanationSet, candidate: Candidate, trainer: Any) -> ExplanationSet:
        return replace(
            each,
            name=name_for(candidate),
            label=self.name_of(each.target),
            true_target=candidate.truth,
            true_label=self.name_of(candidate.truth),
            mean=self.mean,
            std=self.std,
            origin=each.origin | {"run": self.prefix, **moment_of(trainer), "image": candidate.id},
        )


def name_for(candidate: Candidate) -> str | None:
    """Its file, or else its place in the dataset."""
    if candidate.file or candidate.place is None:
        return candidate.file
    return str(candidate.place) if candidate.place.loader else f"image {candidate.place.row}"
