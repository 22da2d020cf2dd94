"""The Captum classes. Outer layers use only the names offered here."""

from .arguments import reference_rows
from .explainer import Explainer
from .removal_attribution import PRESETS, RemovalAttribution, check_preset
from .rex import REX, Predictions
from .surveys import MaskTrial, answers_of, digest_of, each_or_error, luck_of, with_both_sides
from .verification import joined

__all__ = [
    "PRESETS", "REX", "Explainer", "MaskTrial", "Predictions", "RemovalAttribution", "answers_of",
    "check_preset", "digest_of", "each_or_error", "joined", "luck_of", "reference_rows",
    "with_both_sides",
]  # fmt: skip
