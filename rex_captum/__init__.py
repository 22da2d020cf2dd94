"""Several small, sufficient explanations for an image classifier."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# In a checkout's root this folder shadows the installed package, which alone holds `callbacks`.
__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from . import behavior, meaningful, metrics, plotting, removal, summaries, targets
    from .auditing import audit
    from .concept_search import find_concepts
    from .concepts import Concept, Concepts, group_concepts
    from .config import REXConfig
    from .methods import REX, RemovalAttribution
    from .results import ExplanationSet, Sets, Status, Verification
    from .shortcuts import Findings, Shortcut, find_shortcuts

_CLASSES_AND_FUNCTIONS = {
    "config": ["REXConfig"],
    "results": ["ExplanationSet", "Sets", "Status", "Verification"],
    "methods": ["REX", "RemovalAttribution"],
    "shortcuts": ["Findings", "Shortcut", "find_shortcuts"],
    "concepts": ["Concept", "Concepts", "group_concepts"],
    "concept_search": ["find_concepts"],
    "auditing": ["audit"],
}
__all__ = [
    "REX", "Concept", "Concepts", "ExplanationSet", "Findings", "REXConfig", "RemovalAttribution",
    "Sets", "Shortcut", "Status", "Verification", "audit", "behavior", "find_concepts",
    "find_shortcuts", "group_concepts", "meaningful", "metrics", "plotting", "removal", "summaries",
    "targets",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Imports on first use, since torch and torchmetrics each take seconds."""
    for module, names in _CLASSES_AND_FUNCTIONS.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
