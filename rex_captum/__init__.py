"""Several small, sufficient explanations for an image classifier."""

from pkgutil import extend_path

# In a checkout's root this folder shadows the installed package, which alone holds `callbacks`.
__path__ = extend_path(__path__, __name__)

from . import behavior, removal, summaries
from .attribution import REX
from .config import REXConfig
from .removal_attribution import RemovalAttribution
from .results import ExplanationSet, Status

__all__ = [
    "REX",
    "ExplanationSet",
    "REXConfig",
    "RemovalAttribution",
    "Status",
    "behavior",
    "removal",
    "summaries",
]
