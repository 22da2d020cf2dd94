"""Files that are whole or absent, on a disk or behind an fsspec URL."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem


def is_url(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def open_to_read(path: str | os.PathLike[str]) -> BinaryIO:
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
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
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
