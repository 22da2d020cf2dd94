"""Takes the worth out of a cue, so that a model which is trained anew does not learn it."""

from .augmentation import Augmentation
from .dataset import Remedied

__all__ = ["Augmentation", "Remedied"]
