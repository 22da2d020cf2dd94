"""Files that are whole or absent, on a disk or behind an fsspec URL, and what they hold."""

import base64
import io
import json
import math
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar
from zipfile import BadZipFile

import numpy as np
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

T = TypeVar("T")
AnyPath: TypeAlias = str | os.PathLike[str]  # or an fsspec URL
_DAMAGE = (
    BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error,
)  # fmt: skip


class UnknownContent(Exception):
    """The file is sound, but names something that this program lacks."""


@dataclass(frozen=True)
class Format:
    """Most are a NumPy archive with a JSON header, and no pickle."""

    noun: str
    version: int

    def write(self, path: AnyPath, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        header = {"format": f"rex-captum {self.noun}", "version": self.version} | header
        with atomic_write(path) as file:
            np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)

    def read(
        self, path: AnyPath, build: Callable[[dict[str, Any], Mapping[str, np.ndarray]], T]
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
        raise self.too_new(path, header["version"])

    def too_new(self, what: object, version: int) -> ValueError:
        return ValueError(
            f"{what} has format version {version}, and this rex-captum reads up to "
            f"version {self.version}. Upgrade to a newer rex-captum."
        )


def without_arrays(content: dict[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A header in which each array is only named, and the arrays by those names."""
    arrays: dict[str, np.ndarray] = {}

    def named(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, dict):
            return {key: named(each) for key, each in value.items()}
        return list(map(named, value)) if isinstance(value, list) else value

    return named(content), arrays


def with_arrays(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, dict) and value.keys() == {"array"}:
        return arrays[value["array"]]
    if isinstance(value, dict):
        return {key: with_arrays(each, arrays) for key, each in value.items()}
    return [with_arrays(each, arrays) for each in value] if isinstance(value, list) else value


def is_url(path: AnyPath) -> bool:
    return "://" in os.fspath(path)


def open_to_read(path: AnyPath) -> BinaryIO:
    if is_url(path):
        system, place = url_to_fs(path)
        return io.BytesIO(system.cat_file(place))
    return open(path, "rb")


def claim_folder(path: str) -> bool:
    """Makes the folder, unless it is there already."""
    system, place = url_to_fs(path) if is_url(path) else (LocalFileSystem(), path)
    if system.exists(place):
        return False
    system.makedirs(place, exist_ok=True)
    return True


@contextmanager
def atomic_write(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that appears under `path` only once it is whole."""
    if is_url(path):  # an object store shows nothing of an upload until it has finished
        yield (buffer := io.BytesIO())
        system, place = url_to_fs(path)
        system.makedirs(place.rpartition("/")[0], exist_ok=True)
        system.pipe_file(place, buffer.getvalue())
        return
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


def pack_bits(mask: np.ndarray) -> str:
    """As short text, for JSON headers and checkpoints."""
    return base64.b64encode(zlib.compress(np.packbits(mask).data)).decode()


def unpack_bits(text: str, shape: Sequence[int]) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed, count=math.prod(shape)).reshape(shape).astype(bool)
