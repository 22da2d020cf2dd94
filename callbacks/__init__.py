"""REX in a Lightning Trainer."""

from .callback import REXCallback

__all__ = ["REXCallback"]
