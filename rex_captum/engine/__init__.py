"""All that touches the model. Outer layers use only the names offered here."""

from .isolation import IsolatedModel, random_state_kept, uncompiled
from .outputs import scores_of
from .tensors import has_spatial_axes

__all__ = ["IsolatedModel", "has_spatial_axes", "random_state_kept", "scores_of", "uncompiled"]
