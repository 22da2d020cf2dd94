"""What the callback carries from one run to the next, and into checkpoints. It holds no pixels."""

import base64
import copy
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from rex_captum import ExplanationSet

from .inputs.places import Place
from .sample import Candidate

VERSION = 2


@dataclass
class Memory:
    runs: int = 0  # validation runs of fit, skipped ones included
    sample: list[Candidate] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    previous: dict[str, dict[str, Any]] = field(default_factory=dict)
    fills: dict[int, float] = field(default_factory=dict)  # by class
    announced: list[str] = field(default_factory=list)  # the kind and class of each shortcut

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

    def recall(self, key: str, spatial: Sequence[int]) -> tuple[Tensor, int]:
        """The previous run's masks for an image, at its size now, and their class."""
        stored = self.previous[key]
        packed = np.frombuffer(zlib.decompress(base64.b64decode(stored["masks"])), np.uint8)
        bits = np.unpackbits(packed, count=int(np.prod(stored["shape"]))).reshape(stored["shape"])
        masks = interpolate(torch.from_numpy(bits)[None].float(), spatial, mode="nearest-exact")
        return masks[0].bool(), stored["target"]

    def to_state(self) -> dict[str, Any]:
        sample = [
            {"id": each.id, "content": each.content, "place": each.place and list(each.place)}
            for each in self.sample
        ]
        fills = [list(pair) for pair in self.fills.items()]
        return copy.deepcopy({"version": VERSION, **vars(self), "sample": sample, "fills": fills})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Memory":
        if state["version"] > VERSION:
            raise ValueError(
                f"The checkpoint's REXCallback state has version {state['version']}, and this "
                f"rex-captum reads up to {VERSION}. Upgrade to a newer rex-captum."
            )
        if state["version"] == 1:  # it knew an example by its id alone
            sample = [Candidate(key, content=key) for key in state["sample"]]
        else:
            sample = [
                Candidate(
                    each["id"],
                    content=each["content"],
                    place=each["place"] and Place(*each["place"]),
                )
                for each in state["sample"]
            ]
        return cls(
            state["runs"],
            sample,
            list(state["history"]),
            state["previous"],
            dict(state.get("fills", ())),
            list(state.get("announced", ())),
        )
