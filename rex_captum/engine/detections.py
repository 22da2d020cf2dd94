"""Turns whatever a detector returns into one table an image."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

MOST_BOXES = 1000
SCORE, LABEL = 4, 5  # the columns after a box's corners
KEYS = ("boxes", "scores", "labels")
# Hugging Face's other detectors give each label a sigmoid, and have no class for "nothing".
WITH_SOFTMAX = ("Detr", "TableTransformer", "Yolos")


def is_detections(output: Any) -> bool:
    is_list = isinstance(output, list | tuple) and output and isinstance(output[0], Mapping)
    return "boxes" in output[0] if is_list else _part(output, "pred_boxes") is not None


def detections_of(output: Any, shape: Sequence[int]) -> Tensor:
    """(batch, boxes, 6), surest first: x1, y1, x2, y2, score and label. Padding has label -1."""
    if len(shape) != 4:
        raise ValueError(f"Boxes need images (N, C, H, W), and the inputs are {tuple(shape)}.")
    if _part(output, "pred_boxes") is not None:
        return _from_queries(output, shape)
    fits = is_detections(output) and len(output) == shape[0]
    if not (fits and all(key in each for each in output for key in KEYS)):
        raise ValueError(
            f"The model returns {type(output).__name__}, which is not a detector's output. Wrap "
            "it in a function that returns a list with a dict for each image: 'boxes' as x1, y1, "
            "x2, y2 in pixels, 'scores' from 0 to 1, and 'labels'."
        )
    return torch.stack([_from_dict(each) for each in output])


def _from_dict(found: Mapping[str, Any]) -> Tensor:
    boxes, scores, labels = (torch.as_tensor(found[key]).float() for key in KEYS)
    if not boxes.numel() == 4 * scores.numel() == 4 * labels.numel():
        raise ValueError(
            f"The detector returns boxes of shape {tuple(boxes.shape)}, {scores.numel()} scores "
            f"and {labels.numel()} labels. Give each box four corners, one score and one label."
        )
    columns = [boxes.reshape(-1, 4), *(each.to(boxes).reshape(-1, 1) for each in (scores, labels))]
    table = torch.cat(columns, 1)
    table = table[table[:, SCORE].argsort(descending=True, stable=True)[:MOST_BOXES]]
    padding = table.new_tensor([0, 0, 0, 0, 0, -1]).expand(MOST_BOXES - len(table), -1)
    return torch.cat([table, padding])


def _from_queries(output: Any, shape: Sequence[int]) -> Tensor:
    """A query counts for every label, so that a search sees one that is nearly given."""
    logits, boxes = (torch.as_tensor(_part(output, x)).float() for x in ("logits", "pred_boxes"))
    kind = type(output)
    is_theirs = kind.__module__.startswith("transformers.models.")
    if _part(output, "has_sigmoids") or (is_theirs and not kind.__name__.startswith(WITH_SOFTMAX)):
        chances = logits.sigmoid()
    else:
        chances = logits.softmax(2)[..., :-1]
    scores, pairs = chances.flatten(1).topk(min(chances[0].numel(), MOST_BOXES))
    queries, labels = pairs // chances.shape[2], pairs % chances.shape[2]
    centres, sizes = boxes.gather(1, queries[..., None].expand(-1, -1, 4)).split(2, 2)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 2)
    corners = corners * corners.new_tensor([shape[3], shape[2]] * 2)
    return torch.cat([corners, scores[..., None], labels[..., None].float()], 2)


def _part(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
