"""The saved form of findings. docs/saved-format.md describes it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .files import AnyPath, Format, with_arrays, without_arrays

T = TypeVar("T")
FORMAT = Format("list of findings", 3)
FACTS = ("images", "judged", "classes", "accuracy", "blank", "checks", "findings", "to_review")


def write_findings(path: AnyPath, content: Mapping[str, Any]) -> None:
    """The `FACTS` are JSON, in which arrays may stand anywhere."""
    FORMAT.write(path, *without_arrays({name: content[name] for name in FACTS}))


def read_findings(path: AnyPath, build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of the content, in today's version."""

    def joined(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> T:
        if header["version"] == 1:
            findings = [_from_version_1(x, arrays, at) for at, x in enumerate(header["findings"])]
            header = {"accuracy": {}, "blank": None, "checks": []} | header | {"findings": findings}
        if header["version"] <= 2:
            lists = {
                name: list(map(_from_version_2, header[name])) for name in ("checks", "findings")
            }
            header = header | lists | {"to_review": []}
        return build({name: with_arrays(header[name], arrays) for name in FACTS})

    return FORMAT.read(path, joined)


def _from_version_2(check: dict[str, Any]) -> dict[str, Any]:
    """Its verdicts did not say whether the model had been tried."""
    was_tried = check.get("flips") is not None
    renamed = {("cleared", False): "no_suspect", ("untested", True): "inconclusive"}
    return check | {"verdict": renamed.get((check["verdict"], was_tried), check["verdict"])}


def _from_version_1(old: dict[str, Any], arrays: Mapping[str, Any], number: int) -> dict[str, Any]:
    """It had no intervals, and kept its cues and images as the model's inputs."""
    old = old | {x.partition(".")[2]: arrays[x] for x in arrays if x.startswith(f"{number}.")}
    images, names, kind = old["examples"], old["class_names"], old["kind"]
    low, high = min(float(images.min()), 0), max(float(images.max()), 1)
    mean, std = old["mean"] or [-low / (high - low)], old["std"] or [1 / (high - low)]
    offset, gain = (np.resize(x, (len(images[0]), 1, 1)).astype("f4") for x in (mean, std))
    pixels = {key: old[key] * gain + offset for key in old.keys() & _PIXELS_OF_VERSION_1}

    def exhibit(title: str, shown: np.ndarray, captions: list[str], boxes: Any = ()) -> Any:
        shown = (255 * shown.clip(0, 1)).round().astype(np.uint8)
        return {"title": title, "images": shown, "captions": captions, "boxes": boxes}

    said = [names.get(str(x), f"class {x}" if x >= 0 else "failed") for x in old["example_classes"]]
    shown, boxes = pixels["examples"], old["example_boxes"].tolist()
    pairs = (len(shown) - len(boxes)) // 2
    exhibits = [exhibit("Images that carry it", shown[: len(boxes)], said[: len(boxes)], boxes)]
    if kind == "patch":
        exhibits.append(exhibit("The patch", pixels["cue_pixels"][None], [""]))
        cue = {"type": "Patch", "pixels": pixels["cue_pixels"], "elsewhere": pixels["cue_control"]}
        cue |= {"template": old["cue_template"] * gain, "corners": old["cue_corners"]}
        cue |= {"level": float(old["cue_threshold"])}
    elif kind == "place":
        cue = {"type": "Place", "box": old["cue_box"], "donors": pixels["cue_pieces"]}
        cue |= {"controls": pixels["cue_controls"]}
        cue |= {"control_classes": np.full(len(old["cue_controls"]), -1)}
    else:
        contrast, direction = old["cue_contrast"], old["cue_direction"] / gain.ravel()
        shift = gain[:, 0] * old["cue_shift"][:, None] + (1 - contrast) * offset[:, 0]
        same = np.eye(len(shift), dtype="f4")
        cue = {"type": "Colour", "noun": "a colour cast"}
        cue |= {"mix": np.hstack([contrast * same, shift])}
        cue |= {"opposite": np.hstack([same, -shift]) / contrast}
        cue |= {"direction": np.append(direction, np.float32(0))}
        cue |= {"level": float(old["cue_threshold"] + (direction * offset.ravel()).sum())}
    for at in range(len(boxes), len(boxes) + pairs):
        captions = [said[at], f"with it: {said[at + pairs]}"]
        exhibits.append(exhibit("Another image, changed", shown[[at, at + pairs]], captions))
    # The result of a retest could be saved as well.
    is_confirmed = old["flips"] - old["control"] >= {"patch": 0.15, "place": 0.5}.get(kind, 0.225)
    kept = "kind", "target", "flips", "control", "reliance", "carriers", "boxes", "names", "images"
    return {key: old[key] for key in kept} | {
        "label": names.get(str(old["target"]), f"class {old['target']}"),
        "is_named": str(old["target"]) in names,
        "verdict": "confirmed" if is_confirmed else "untested",
        "reason": "it was saved without an interval",
        "thumbnails": [None] * len(old["carriers"]),
        "cue": cue,
        "exhibits": [each for each in exhibits if each["captions"]],
        "mean": mean,
        "std": std,
        "shape": images.shape[1:],
        "spread": float(images.std((2, 3)).mean()),
    }


_PIXELS_OF_VERSION_1 = {"examples", "cue_pixels", "cue_control", "cue_pieces", "cue_controls"}
