"""All that touches the model. Outer layers use only the names offered here."""

from .batching import is_out_of_memory
from .checks import checked_once
from .fills import MANY_CLASSES, REFERENCE_IMAGES
from .isolation import IsolatedModel, random_state_kept, seed_all, uncompiled
from .made_up import Pattern, pixels_of
from .outputs import NotAClassifier, Task
from .tensors import NotFinite, has_spatial_axes, plain, resized

__all__ = [
    "MANY_CLASSES", "REFERENCE_IMAGES", "IsolatedModel", "NotAClassifier", "NotFinite", "Pattern",
    "Task", "checked_once", "has_spatial_axes", "is_out_of_memory", "pixels_of", "plain",
    "random_state_kept", "resized", "seed_all", "uncompiled",
]  # fmt: skip
