"""The Captum classes. Outer layers use only the names offered here."""

from .removal_attribution import PRESETS, RemovalAttribution, check_preset
from .rex import REX, Predictions

__all__ = ["PRESETS", "REX", "Predictions", "RemovalAttribution", "check_preset"]
