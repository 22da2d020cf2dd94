"""The saved form of concepts. docs/saved-format.md describes it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .files import AnyPath, Format, with_arrays, without_arrays

T = TypeVar("T")
FORMAT = Format("list of concepts", 1)
FACTS = ("classes", "left_out", "plain", "concepts")


def write_concepts(path: AnyPath, content: Mapping[str, Any]) -> None:
    """The `FACTS` are JSON, in which arrays may stand anywhere."""
    FORMAT.write(path, *without_arrays({name: content[name] for name in FACTS}))


def read_concepts(path: AnyPath, build: Callable[[dict[str, Any]], T]) -> T:
    def joined(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> T:
        return build({name: with_arrays(header[name], arrays) for name in FACTS})

    return FORMAT.read(path, joined)
