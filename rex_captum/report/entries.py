"""One set as the page needs it. The page draws outlines, crops and masked images from this."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_max_pool2d

from rex_captum import ExplanationSet
from rex_captum.drawing import Panels, heat_picture, loops_of, panels_of
from rex_captum.loading.framing import Framing

from .album import Album

CELLS = 16  # along a side of the grid on which two runs' evidence is compared


def entry_of(each: ExplanationSet, album: Album) -> dict[str, Any]:
    spatial = each.responsibility.shape
    side = min(album.side, max(spatial)) if len(spatial) == 2 else album.side * 2 // 3
    (panels, *sides), framing = panels_of([each, *each.sides], side), each.origin.get("framing")
    return _drawn(panels, album) | {
        "label": each.target_name,
        "target": each.target,
        "isNamed": each.label is not None,
        "truth": each.true_name,
        "isMistake": each.is_mistake,
        "confidence": each.confidence,
        "cells": _cells(panels, each.masks.any(0), framing),
        "warm": _cells(panels, each.responsibility > each.responsibility.mean(), framing),
        "sides": [_drawn(one, album) for one in sides],
    }


def _drawn(panels: Panels, album: Album) -> dict[str, Any]:
    each: Any = panels.set
    photo, place = panels.picture(each.image.numpy()), each.goal.place(each.masks.shape[1:])
    outside = [None] * len(each) if place is None else each.outside.tolist()
    facts = zip(each.masks, each.areas.tolist(), each.confidences.tolist(), outside, strict=True)
    explanations = [
        {"area": round(area, 4), "score": each.goal.worded(score), "outside": share}
        | _shape(panels, mask)
        for mask, area, score, share in facts
    ]
    fill = None
    if each.masks.ndim == 3 and each.fill.shape[0] == each.fill.shape[2:].numel() == 1:
        colour = panels.colours.picture(each.fill[0].expand(len(each.image), 1, 1).numpy())
        fill = f"#{colour.tobytes().hex()}"
    else:  # the page cannot work out what the model saw
        for entry, picture in zip(explanations, panels.alone(), strict=True):
            entry["seen"] = album.add(picture)
    step = max(4 * min(photo.shape[:2]) // album.side, 1)  # a map has little detail
    heat = panels.flat(each.responsibility.numpy())[::step, ::step]
    return {
        "photo": album.add(photo),
        "size": photo.shape[1::-1],
        "map": album.add(heat_picture(heat), is_smooth=True),
        "fill": fill,
        "place": None if place is None else _shape(panels, place)["path"],
        "score": each.goal.worded(each.confidence),
        "status": each.status.value,
        "isCapped": len(each) >= each.config.max_explanations,
        "explanations": explanations,
    }


def _shape(panels: Panels, mask: torch.Tensor) -> dict[str, Any]:
    """An SVG path in the photo's pixels, and the box around it."""
    loops = list(loops_of(panels.flat(mask.numpy().astype("f4")) > 0))
    path = "".join(
        "M{} {}".format(*loop[0])
        + "".join(f"H{x}" if at % 2 else f"V{y}" for at, (x, y) in enumerate(loop) if at)
        + "Z"
        for loop in loops
    )
    corners = np.array([corner for loop in loops for corner in loop] or [(0, 0)])
    return {"path": path, "box": [*corners.min(0).tolist(), *corners.max(0).tolist()]}


def _cells(panels: Panels, mask: torch.Tensor, framing: dict[str, Any] | None) -> str:
    """Where a mask lies in the photo, whatever the model's crop: a bit for each cell."""
    union = panels.flat(mask.numpy().astype("f4")) > 0
    picture: np.ndarray | Image.Image = union
    if framing is not None:
        side = 8 * CELLS
        shown = tuple(side * np.divide(framing["shown"], framing["size"] * 2))
        picture = Framing((side, side), shown, 1).in_photo(union)
    cells = adaptive_max_pool2d(torch.from_numpy(np.array(picture, "f4"))[None], CELLS)
    return np.packbits(cells.numpy() > 0).tobytes().hex()
