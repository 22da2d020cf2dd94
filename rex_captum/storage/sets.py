"""The saved form of an explanation set. docs/saved-format.md describes it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar

import numpy as np

from ..config import REXConfig
from .files import AnyPath, Format

T = TypeVar("T")
FORMAT = Format("explanation set", 2)
SUFFIX = ".rex.npz"
ARRAYS = ("masks", "confidences", "responsibility", "image", "fill")
SINCE_VERSION_2 = ("precision", "true_target", "true_label")
FACTS = (
    "target", "goal", "confidence", "status", "passes", "name", "label", "mean", "std", "origin",
    *SINCE_VERSION_2,
)  # fmt: skip


def keys_of(key: str, count: int) -> list[str]:
    """What the files of one image's sets start with. A detector's has one for each box."""
    return [f"{key}.{at + 1}" if at else key for at in range(count)]


def write_set(path: AnyPath, content: Mapping[str, Any]) -> None:
    """`content` has the `ARRAYS`, the `FACTS` as JSON values, `config`, and `sides` like itself."""
    arrays = {name: np.asarray(content[name]) for name in ARRAYS}
    for number, side in enumerate(content["sides"]):
        arrays |= {f"{number}.{name}": np.asarray(side[name]) for name in ARRAYS if name != "image"}
    FORMAT.write(path, _header(content) | {"sides": list(map(_header, content["sides"]))}, arrays)


def read_set(path: AnyPath, build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of the content, in today's version."""

    def joined(header: dict[str, Any], archive: Mapping[str, np.ndarray]) -> T:
        image = archive["image"]
        sides: list[dict[str, Any]] = [
            _facts(header | side) | _arrays(archive, f"{number}.", image) | {"sides": []}
            for number, side in enumerate(header.get("sides", ()))
        ]
        return build(_facts(header) | _arrays(archive, "", image) | {"sides": sides})

    return FORMAT.read(path, joined)


def read_facts(path: AnyPath) -> dict[str, Any]:
    """The same without the arrays, which is much quicker."""
    return FORMAT.read(path, lambda header, _: _facts(header))


def _header(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"config": asdict(content["config"])} | {name: content[name] for name in FACTS}


def _facts(header: dict[str, Any]) -> dict[str, Any]:
    if header["version"] == 1:
        header = _from_version_1(header)
    facts = {name: header[name] for name in FACTS}
    for name in ("mean", "std"):
        facts[name] = facts[name] and tuple(facts[name])
    # Settings may be added without a new version, so those of a later release are set aside.
    settings = dict(header["config"])
    known = {each.name for each in fields(REXConfig)}
    if later := {name: settings.pop(name) for name in settings.keys() - known}:
        facts["origin"] |= {"later_settings": later}
    return facts | {"config": REXConfig(**settings)}


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """It did not tell a single output's side from a class, and had None for default parts."""
    kind = "label" if header["config"].get("multilabel") else "class"
    goal = {"kind": kind, "index": header["target"]}
    origin = {"version": "0.1.0"} | header["origin"]
    if "model_sha256" in origin:  # the command's, which scaled every deep file alike
        origin["pixel_range"] = [0.0, 65535.0]
        origin["removal"] = origin["removal"] or "baselines"
        origin["ranking"] = origin["ranking"] or "responsibility"
    return header | dict.fromkeys(SINCE_VERSION_2) | {"goal": goal, "origin": origin}


def _arrays(archive: Mapping[str, np.ndarray], prefix: str, image: np.ndarray) -> dict[str, Any]:
    arrays = {name: image if name == "image" else archive[prefix + name] for name in ARRAYS}
    masks = arrays["masks"]
    np.broadcast_shapes(arrays["fill"].shape, (len(masks), *image.shape))
    if not (
        masks.dtype == bool
        and masks.shape[1:] == image.shape[1:] == arrays["responsibility"].shape
        and arrays["confidences"].shape == (len(masks),)
    ):
        raise ValueError("its arrays do not fit together")
    return arrays
