"""What the callback carries from one run to the next, and into checkpoints. It holds no pixels."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rex_captum import ExplanationSet

VERSION = 1


@dataclass
class Memory:
    runs: int = 0  # validation runs of fit, skipped ones included
    sample: list[str] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    previous: dict[str, dict[str, Any]] = field(default_factory=dict)

    def remember(self, sets: Mapping[str, ExplanationSet]) -> None:
        self.previous = {
            key: {
                "target": each.target,
                "shape": list(each.masks.shape),
                "masks": base64.b64encode(zlib.compress(np.packbits(each.masks).data)).decode(),
            }
            for key, each in sets.items()
            if len(each)
        }

    def recall(self, key: str) -> tuple[Tensor, int]:
        """The previous run's masks for an image, and their class."""
        stored = self.previous[key]
        packed = np.frombuffer(zlib.decompress(base64.b64decode(stored["masks"])), np.uint8)
        bits = np.unpackbits(packed, count=int(np.prod(stored["shape"]))).reshape(stored["shape"])
        return torch.from_numpy(bits).bool(), stored["target"]

    def to_state(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Memory":
        if state["version"] > VERSION:
            raise ValueError(
                f"The checkpoint's REXCallback state has version {state['version']}, and this "
                f"rex-captum reads up to {VERSION}. Upgrade to a newer rex-captum."
            )
        return cls(state["runs"], list(state["sample"]), list(state["history"]), state["previous"])
