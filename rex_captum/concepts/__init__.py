"""Groups a class's explanations by their look, to show what the class rests on."""

from .concept import ClassTally, Concept, Concepts
from .from_sets import (
    FEWEST_IMAGES,
    PER_CLASS,
    by_class,
    group_classes,
    group_concepts,
    with_mistakes,
)
from .looks import Looks

__all__ = [
    "FEWEST_IMAGES", "PER_CLASS", "ClassTally", "Concept", "Concepts", "Looks", "by_class",
    "group_classes", "group_concepts", "with_mistakes",
]  # fmt: skip
