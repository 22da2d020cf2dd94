"""A detector's boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..config import REXConfig
from ..engine.detections import LABEL, SCORE, detections_of
from ..engine.target import Condition, Ends, Reader, Target
from ..search.rule import TIE
from .fields import set_index, set_number

THRESHOLD = 0.5
LEAST_SHARE = 1e-6  # of a score or an overlap, so that its logit is finite
NOTHING = math.log(LEAST_SHARE)


@dataclass(frozen=True)
class Box(Target):
    """A detection. A box of its label must overlap it by `iou`, and score over `threshold`.

    Attributes:
        box: x1, y1, x2 and y2, in the pixels of the model's input.
    """

    index: int = field(init=False, repr=False)
    box: tuple[float, ...]
    label: int
    threshold: float = THRESHOLD
    iou: float = 0.5
    kind: ClassVar[str] = "box"

    def __post_init__(self) -> None:
        set_index(self, "label", self.label)
        set_index(self, "index", self.label)
        set_number(self, "threshold", 0, 1)
        set_number(self, "iou", 0, 1)
        box = tuple(torch.as_tensor(self.box).flatten().cpu().double().tolist())
        is_finite = len(box) == 4 and math.isfinite(sum(box))
        if not (is_finite and box[0] < box[2] and box[1] < box[3]):
            raise ValueError(
                f"A box is x1, y1, x2, y2, with x1 < x2 and y1 < y2, and not {box}. "
                "torchvision.ops.box_convert turns other forms into that."
            )
        object.__setattr__(self, "box", box)

    @property
    def name(self) -> str:
        return f"class {self.label}"

    def place(self, spatial: Sequence[int]) -> Tensor:
        left, top = (max(math.floor(each + 0.5), 0) for each in self.box[:2])
        right, bottom = (max(math.floor(each + 0.5), 0) for each in self.box[2:])
        inside = torch.zeros(*spatial, dtype=torch.bool)
        inside[top : max(bottom, top + 1), left : max(right, left + 1)] = True
        return inside

    @staticmethod
    def scores(output: Any, shape: Sequence[int]) -> Tensor:
        return detections_of(output, shape)

    @staticmethod
    def steady(scores: Tensor) -> Tensor:
        """Which of the weaker boxes survive, and in what order, hangs on near-ties."""
        return scores[:, :1, SCORE]

    @classmethod
    def reader(cls, targets: Sequence[Any], ends: Ends, config: REXConfig) -> Reader:
        _refuse_other_units(ends.whole)
        height, width = ends.spatial
        for left, top, right, bottom in (each.box for each in targets):
            if max(right, bottom) <= 1 or min(right, bottom, width - left, height - top) <= 0:
                raise ValueError(
                    f"The box {(left, top, right, bottom)} does not fit an input that is {width} "
                    f"wide and {height} high. Give x1, y1, x2, y2 in the input's pixels."
                )
        return _BoxReader(targets, ends.whole)


def boxes_in(table: Tensor, threshold: float) -> list[Box]:
    """One image's detections that score over the threshold, surest first."""
    return [
        Box(row[:SCORE], int(row[LABEL]), threshold)
        for row in table[table[:, SCORE] > threshold].tolist()
        if row[0] < row[2] and row[1] < row[3]
    ]


def _refuse_other_units(tables: Tensor) -> None:
    scores = tables[..., SCORE]
    if ((scores < 0) | (scores > 1)).any():
        raise ValueError("The detector's scores lie outside 0 to 1. Apply its sigmoid or softmax.")
    if 0 < tables[..., :SCORE].max() <= 1:
        raise ValueError("The detector's boxes lie between 0 and 1. Scale them to pixels.")


class _BoxReader(Condition):
    def __init__(self, targets: Sequence[Box], like: Tensor) -> None:
        self.targets = targets
        self._rows = like.new_tensor([(*x.box, x.label, x.threshold, x.iou) for x in targets])

    def lead_and_score(self, scores: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        wanted = self._rows[images, None]
        label, threshold, least_overlap = wanted[..., 4:].unbind(2)
        own, overlap = scores[..., SCORE], _overlap(scores[..., :SCORE], wanted[..., :4])
        # The lesser of two margins, so that a search can tell a near miss of either kind.
        leads = torch.minimum(
            _logit(own) - _logit(threshold), _logit(overlap) - _logit(least_overlap) + 2 * TIE
        )
        is_label = scores[..., LABEL] == label
        lead = leads.where(is_label, NOTHING).amax(1).clamp(min=NOTHING)
        score = own.where(is_label & (overlap >= least_overlap), 0).amax(1)
        return lead.where(~own.isnan().any(1), torch.nan), score


def _overlap(boxes: Tensor, wanted: Tensor) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(2)

    (low, high), (wanted_low, wanted_high) = boxes.split(2, 2), wanted.split(2, 2)
    shared = area(low.maximum(wanted_low), high.minimum(wanted_high))
    return shared / (area(low, high) + area(wanted_low, wanted_high) - shared)


def _logit(shares: Tensor) -> Tensor:
    return shares.logit(LEAST_SHARE)
