"""The Captum classes. Outer layers use only the names offered here."""

from .batches import each_or_error
from .removal_attribution import PRESETS, RemovalAttribution, check_preset
from .rex import REX, Predictions

__all__ = ["PRESETS", "REX", "Predictions", "RemovalAttribution", "check_preset", "each_or_error"]
