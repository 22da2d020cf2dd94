"""Fits findings to other images, and to a model whose classes may be in another order."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..normalisation import Normalisation
from .kinds import Cue
from .sample import FEWEST_IN_CLASS, Sample
from .sources import Source

if TYPE_CHECKING:
    from .shortcut import Shortcut

OTHER_SPREAD = 1.8  # inputs whose spread differs by this factor are normalised otherwise


def moved(shortcuts: Sequence["Shortcut"], source: Source) -> tuple[Sample, list[Cue]]:
    """A sample of the source's images, and the cues as they fit those."""
    own = next((Normalisation(each.mean, each.std) for each in shortcuts), None)
    sample = Sample(source, source.drawn(), source.normalisation or own)
    can_tell = not source.normalisation and len(sample.examples) >= FEWEST_IN_CLASS
    for each in shortcuts:
        if sample.shape[0] != each.shape[0]:
            raise ValueError(
                f"The finding has {each.shape[0]} channels, and the images have {sample.shape[0]}."
            )
        if can_tell and not 1 / OTHER_SPREAD < sample.spread / each.spread < OTHER_SPREAD:
            raise ValueError(
                "These images seem to be normalised otherwise than the finding's. Give their mean "
                "and std, or mean=finding.mean and std=finding.std if they are normalised alike."
            )
    return sample, [each.cue.moved_to(sample, each.shape[1:]) for each in shortcuts]


def target_in(shortcut: "Shortcut", source: Source) -> int:
    targets = [shortcut.target]
    if source.names and shortcut.is_named:
        named = [at for at, x in source.names.items() if x.casefold() == shortcut.label.casefold()]
        targets = targets if shortcut.target in named else named
    if len(targets) != 1 or 0 < source.classes <= targets[0]:
        raise ValueError(
            f"The finding is of {shortcut.label}, and this model has no one class of that name or "
            "number. Give it the class names that the finding was made with."
        )
    return targets[0]
