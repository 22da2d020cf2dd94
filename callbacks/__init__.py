"""REX in a Lightning Trainer."""

from .monitor import REXCallback

__all__ = ["REXCallback"]
