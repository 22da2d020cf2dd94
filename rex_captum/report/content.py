"""What the report shows, as plain data. Sets are read one at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rex_captum import ExplanationSet
from rex_captum.drawing import PALETTE, short_names, without_folders
from rex_captum.folder import RunFolder
from rex_captum.storage import SUFFIX

from .album import Album
from .runs import runs_of
from .snapshots import Snapshot

MAX_SETS = 20_000


def gather(folders: Sequence[Path]) -> tuple[dict[str, Any], list[str]]:
    """The content, and a message for each file that could not be read."""
    found = {each.path: each for top in folders for each in _folders_in(top)}
    keys = [(each, key) for each in found.values() for key in each.set_keys()]
    if len(keys) > MAX_SETS:
        raise ValueError(
            f"There are {len(keys):,} sets, and a report's limit is {MAX_SETS:,}. "
            "Name a subfolder, or a copy of a part of them."
        )
    unread: list[str] = []
    album, failures = Album(len(keys)), []
    snapshots, images = {path: Snapshot(album) for path in found}, {}  # type: ignore[var-annotated]
    for folder, key in tqdm(keys, unit="set", leave=False, disable=None):
        with _noting(unread):
            each = folder.load_set(key)
            snapshots[folder.path].add(each, each.name or key, _identity(each, images))
    for path, snapshot in snapshots.items():
        with _noting(unread):
            snapshot.record = found[path].load_record()
            failures += snapshot.record.failures
            snapshot.audits = found[path].load_findings(snapshot.record)
        with _noting(unread):
            snapshot.concepts = found[path].load_concepts()
    names = short_names(each["file"] for each in failures)
    failed = [f"{names[x['file']]}: {x['error'] or 'nothing is detected'}" for x in failures]
    content = {
        "title": " and ".join(short_names(str(each.resolve()) for each in folders).values()),
        "compares": len(folders) > 1,
        "runs": runs_of({path: each for path, each in snapshots.items() if each.sets}),
        "problems": list(map(without_folders, failed + unread)),
        "palette": PALETTE,
        "pictures": album.urls,
    }
    return content, unread


@contextmanager
def _noting(unread: list[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        unread.append(str(error))


def _folders_in(folder: Path) -> list[RunFolder]:
    if any(map(RunFolder.set_keys, found := RunFolder.under(folder.resolve()))):
        return found
    raise ValueError(
        f"{folder} holds no saved sets (*{SUFFIX}). Name the --out of rex-captum explain, "
        "or the dirpath of a REXCallback."
    )


def _identity(each: ExplanationSet, known: dict[str, str]) -> str:
    """One id for an image in all runs: by its file's bytes, its id in a training, or its pixels."""
    pixels = hashlib.sha256(each.image.numpy().tobytes()).hexdigest()
    keys = [str(key) for key in (*map(each.origin.get, ("image_sha256", "image")), pixels) if key]
    identity = next((known[key] for key in keys if key in known), keys[0][:12])
    known |= dict.fromkeys(keys, identity)
    return identity
