"""All that touches the model. Outer layers use only the names offered here."""

from .batching import is_out_of_memory
from .isolation import IsolatedModel, random_state_kept, uncompiled
from .outputs import scores_of
from .tensors import NotFinite, has_spatial_axes, plain

__all__ = [
    "IsolatedModel",
    "NotFinite",
    "has_spatial_axes",
    "is_out_of_memory",
    "plain",
    "random_state_kept",
    "scores_of",
    "uncompiled",
]
