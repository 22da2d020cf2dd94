"""The container of every saved format: a NumPy archive with a JSON header, and no pickle."""

import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from .files import atomic_write, open_to_read

T = TypeVar("T")
_DAMAGE = (
    BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error,
)  # fmt: skip


class UnknownContent(Exception):
    """The file is sound, but names something that this program lacks."""


@dataclass(frozen=True)
class Format:
    noun: str
    version: int

    def write(
        self, path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]
    ) -> None:
        header = {"format": f"rex-captum {self.noun}", "version": self.version} | header
        with atomic_write(path) as file:
            np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)

    def read(
        self,
        path: str | os.PathLike[str],
        build: Callable[[dict[str, Any], Mapping[str, np.ndarray]], T],
    ) -> T:
        """What `build` makes of the header and the arrays."""
        with open_to_read(path) as file:
            try:
                archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
                header = json.loads(archive["header"].item())
                if header["format"] != f"rex-captum {self.noun}":
                    raise ValueError("unknown format")
                if header["version"] <= self.version:
                    return build(header, archive)
            except UnknownContent as error:
                raise ValueError(f"{path} holds {error}") from error
            except _DAMAGE as error:
                raise ValueError(
                    f"{path} is damaged, or is not a saved {self.noun} ({error}). "
                    "Restore it from a copy, or make it again."
                ) from error
        raise ValueError(
            f"{path} has format version {header['version']}, and this rex-captum reads up to "
            f"version {self.version}. Upgrade to a newer rex-captum."
        )
