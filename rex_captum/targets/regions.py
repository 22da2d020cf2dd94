"""A part of a segmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..config import REXConfig
from ..engine.outputs import Head, lead_and_odds, maps_of
from ..engine.target import Condition, Ends, Reader, Target
from ..storage import pack_bits, unpack_bits
from .fields import require_output, set_index, set_number

PIXELS_TO_JUDGE_BY = 4096


@dataclass(frozen=True)
class Region(Target):
    """Some pixels, of which the label must keep more than `share`.

    Attributes:
        mask: True in the region. It has the size of the model's input, or of its output.
    """

    index: int = field(init=False, repr=False)
    mask: Any = field(repr=False, compare=False)
    label: int
    share: float = 0.5
    bits: str = field(init=False, repr=False)
    kind: ClassVar[str] = "region"

    def __post_init__(self) -> None:
        set_index(self, "label", self.label)
        set_index(self, "index", self.label)
        set_number(self, "share", 0, 1)
        mask = unpack_bits(**self.mask) if isinstance(self.mask, Mapping) else self.mask
        mask = torch.as_tensor(mask).detach().cpu().as_subclass(Tensor)
        if ((mask != 0) & (mask != 1)).any() or not mask.any():
            raise ValueError(
                "A region's mask must be True or 1 in the region, and have a pixel there. "
                "From a map of classes, make one with classes == label."
            )
        object.__setattr__(self, "mask", mask.to(torch.bool, copy=True))
        object.__setattr__(self, "bits", pack_bits(self.mask.numpy()))

    @property
    def name(self) -> str:
        return f"class {self.label}"

    def place(self, spatial: Sequence[int]) -> Tensor:
        return self.weights(spatial) >= 0.5

    def weights(self, spatial: Sequence[int]) -> Tensor:
        """How much of each pixel of a map of this size lies in the region."""
        mask = self.mask.reshape(1, 1, *self.mask.shape[-len(spatial) :])
        return interpolate(mask.float(), tuple(spatial), mode="area")[0, 0]

    def values(self) -> dict[str, Any]:
        return super().values() | {"mask": {"text": self.bits, "shape": list(self.mask.shape)}}

    @staticmethod
    def scores(output: Any, shape: Sequence[int]) -> Tensor:
        return maps_of(output, shape)

    @staticmethod
    def steady(scores: Tensor) -> Tensor:
        return scores.flatten(2)[..., :: -(-scores[0, 0].numel() // PIXELS_TO_JUDGE_BY)].flatten(1)

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        outputs, *size = ends.whole.shape[1:]
        for each in targets:
            require_output(each, each.label, max(outputs, 2))
            shape, axes = each.mask.shape, len(size)
            if shape[-axes:] not in (ends.spatial, tuple(size)) or shape[:-axes].numel() > 1:
                raise ValueError(
                    f"A region's mask has shape {tuple(shape)}. Give it the input's size, "
                    f"{ends.spatial}, and give each image a Region of its own."
                )
        pixels = torch.cat([cls.steady(each).view(len(each), outputs, -1) for each in ends[:2]])
        multilabel = config.multilabel and outputs > 1  # one channel has the labels 0 and 1
        head = Head.of(pixels.mT.reshape(-1, outputs), ends.lineage, config, multilabel)
        return _RegionReader(targets, head, ends.whole)


class _RegionReader(Condition):
    def __init__(self, asked: Sequence[Region], head: Head, like: Tensor) -> None:
        self.targets, self._head = asked, head
        weights = torch.stack([each.weights(like.shape[2:]).flatten() for each in asked])
        self._pixels = weights.any(0).nonzero()[:, 0].to(like.device)
        self._weights = weights.to(like.device)[:, self._pixels]
        self._labels = torch.tensor([each.label for each in asked], device=like.device)
        self._shares = self._weights.new_tensor([each.share for each in asked])

    def lead_and_score(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        weights, share = self._weights[images], self._shares[images]
        leads, odds = self._of_pixels(scores, images).view(len(scores), -1, 2).unbind(2)
        total = weights.sum(1)
        ordered, order = leads.sort(1, descending=True)
        # The lead of the pixel that tips the share. It tells a near miss from a far one.
        before = weights.gather(1, order).cumsum(1) <= (share * total)[:, None]
        lead = ordered.gather(1, before.sum(1, keepdim=True).clamp(max=leads.shape[1] - 1))[:, 0]
        # Where it passes, so few pixels may be to spare that the lead says too much.
        kept = (weights * (leads > 0)).sum(1) / total
        spare = kept.logit(1e-6) - share.logit()
        lead = lead.where(lead <= 0, lead.minimum(spare))
        return lead, (weights * odds.sigmoid()).sum(1) / total

    def _of_pixels(self, scores: Tensor, images: Tensor) -> Tensor:
        rows = scores.flatten(2)[..., self._pixels].mT.reshape(-1, self._head.outputs)
        labels = self._labels[images].repeat_interleave(len(self._pixels))
        return lead_and_odds(*self._head.logits(rows, labels))
