"""Kinds that are no longer sought, since a `Thing` finds the same. Saved findings have them."""

from .lettering import Lettering
from .mark import Mark
from .place import Place

RETIRED = Lettering, Mark, Place
