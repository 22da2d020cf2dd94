"""The saved form of an explanation set. docs/saved-format.md describes it."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
import torch

from .config import REXConfig
from .results import ExplanationSet, Status

FORMAT = "rex-captum explanation set"
VERSION = 1
SUFFIX = ".rex.npz"
ARRAYS = ("masks", "confidences", "responsibility", "image", "fill")
FACTS = ("target", "confidence", "status", "passes", "name", "label", "mean", "std", "origin")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that appears under `path` only once it is whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_set(explanations: ExplanationSet, path: str | os.PathLike[str]) -> None:
    header = {"format": FORMAT, "version": VERSION, "config": asdict(explanations.config)}
    header |= {name: getattr(explanations, name) for name in FACTS}
    arrays = {name: getattr(explanations, name).numpy() for name in ARRAYS}
    with atomic_write(path) as file:
        np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)


def load_set(path: str | os.PathLike[str]) -> ExplanationSet:
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError("unknown format")
            if header["version"] <= VERSION:
                return _build(header, {name: torch.from_numpy(archive[name]) for name in ARRAYS})
        except (
            BadZipFile,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
            zlib.error,
        ) as error:
            raise ValueError(
                f"{path} is damaged, or is not a saved explanation set ({error}). "
                "Restore it from a copy, or explain the image again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this rex-captum reads up to "
        f"version {VERSION}. Upgrade to a newer rex-captum."
    )


def _build(header: dict[str, Any], arrays: dict[str, Any]) -> ExplanationSet:
    masks, image = arrays["masks"], arrays["image"]
    torch.broadcast_shapes(arrays["fill"].shape, (len(masks), *image.shape))
    if not (
        masks.dtype == torch.bool
        and masks.shape[1:] == image.shape[1:] == arrays["responsibility"].shape
        and arrays["confidences"].shape == (len(masks),)
    ):
        raise ValueError("its arrays do not fit together")
    facts = {name: header[name] for name in FACTS}
    facts["status"] = Status(facts["status"])
    for name in ("mean", "std"):
        facts[name] = facts[name] and tuple(facts[name])
    return ExplanationSet(config=REXConfig(**header["config"]), **facts, **arrays)
