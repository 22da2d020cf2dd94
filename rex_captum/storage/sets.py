"""The saved form of an explanation set. docs/saved-format.md describes it."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from ..config import REXConfig
from .files import atomic_write, open_to_read

T = TypeVar("T")
FORMAT = "rex-captum explanation set"
VERSION = 2
SUFFIX = ".rex.npz"
ARRAYS = ("masks", "confidences", "responsibility", "image", "fill")
FACTS = (
    "target", "goal", "confidence", "status", "passes", "name", "label", "mean", "std", "origin",
    "precision",
)  # fmt: skip
_DAMAGE = (
    BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error,
)  # fmt: skip


def write_set(path: str | os.PathLike[str], content: Mapping[str, Any]) -> None:
    """`content` has the `ARRAYS`, the `FACTS` as JSON values, and `config`."""
    header = {"format": FORMAT, "version": VERSION, "config": asdict(content["config"])}
    header |= {name: content[name] for name in FACTS}
    arrays: dict[str, Any] = {name: np.asarray(content[name]) for name in ARRAYS}
    with atomic_write(path) as file:
        np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)


def read_set(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """What `build` makes of the content, in today's version."""
    with open_to_read(path) as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError("unknown format")
            if header["version"] <= VERSION:
                return build(_facts(header) | _arrays(archive))
        except UnknownContent as error:
            raise ValueError(f"{path} holds {error}") from error
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not a saved explanation set ({error}). "
                "Restore it from a copy, or explain the image again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this rex-captum reads up to "
        f"version {VERSION}. Upgrade to a newer rex-captum."
    )


class UnknownContent(Exception):
    """The file is sound, but names something that this program lacks."""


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
    """It recorded no precision, and did not tell a single output's side from a class."""
    kind = "label" if header["config"].get("multilabel") else "class"
    return header | {"goal": {"kind": kind, "index": header["target"]}, "precision": None}


def _arrays(archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
    arrays = {name: archive[name] for name in ARRAYS}
    masks, image = arrays["masks"], arrays["image"]
    np.broadcast_shapes(arrays["fill"].shape, (len(masks), *image.shape))
    if not (
        masks.dtype == bool
        and masks.shape[1:] == image.shape[1:] == arrays["responsibility"].shape
        and arrays["confidences"].shape == (len(masks),)
    ):
        raise ValueError("its arrays do not fit together")
    return arrays
