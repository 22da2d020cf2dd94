"""A run's record in its folder, and the callback's state in a checkpoint."""

import csv
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..version import VERSION
from .files import AnyPath, Format, atomic_write
from .sets import read_facts

RECORD = Format("run", 1)
STATE = Format("callback state", 4)


@dataclass
class Record:
    """What a folder's sets do not say themselves. docs/saved-format.md describes it."""

    release: str | None = VERSION
    model: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, Any] = field(default_factory=dict)
    failures: list[dict[str, Any]] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def summed(counts: Iterable[tuple[int | str, Sequence[int]]]) -> dict[str, list[int]]:
    """Counts of "so many of so many" by class, as luck and accuracy are saved."""
    sums: dict[str, list[int]] = {}
    for target, (some, of) in counts:
        before = sums.get(str(target), [0, 0])
        sums[str(target)] = [before[0] + some, before[1] + of]
    return sums


def write_record(path: AnyPath, record: Record) -> None:
    content = {"format": f"rex-captum {RECORD.noun}", "version": RECORD.version} | vars(record)
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=1).encode())


def read_record(path: Path, sets: Iterable[Path]) -> Record:
    """Where the folder has none, as much of it as its other files tell."""
    if not path.exists():
        return _from_files(path.parent, sets)
    try:
        content = json.loads(path.read_bytes())
        if content["version"] <= RECORD.version:
            return Record(**{each.name: content[each.name] for each in fields(Record)})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not ours. Move it away.") from error
    raise RECORD.too_new(path, content["version"])


def _from_files(folder: Path, sets: Iterable[Path]) -> Record:
    """Older releases kept totals in the sets, and failures in the summary."""
    record = Record(release=None)
    origin: dict[str, Any] = {}
    luck: list[tuple[str, list[int]]] = []
    for path in sets:
        with suppress(OSError, ValueError):  # whoever reads the set will say so
            origin |= (own := read_facts(path)["origin"])
            luck += own.get("luck", {}).items()
    record.totals["luck"] = summed(luck)
    record.totals |= {key: origin[key] for key in ("accuracy", "checked") if origin.get(key)}
    if origin.keys() >= {"epoch", "step"}:
        record.training = {x: origin.get(x) for x in ("run", "stage", "epoch", "step", "started")}
    has_found = not record.totals.get("checked", "none.").endswith("none.")
    record.findings = ["shortcuts.npz"] * (has_found or (folder / "shortcuts.npz").exists())
    if (summary := folder / "summary.csv").is_file():
        with summary.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = [x for x in csv.DictReader(file, restval="") if x.get("file") and "status" in x]
        record.failures = [
            {key: _restored(row.get(key, "")) for key in ("file", "place", "status", "error")}
            for row in rows
            if row["status"] in ("failed", "nothing_detected")
        ]
    return record


def _restored(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(tuple("=+-@")) else cell


def read_state(state: dict[str, Any]) -> dict[str, Any]:
    """In today's version, but for the keys that start from their defaults."""
    if state["version"] > STATE.version:
        raise STATE.too_new("The checkpoint's REXCallback state", state["version"])
    if state["version"] == 1:  # it knew an example by its id alone, and a target by its number
        sample = [{"id": each, "content": each, "place": None} for each in state["sample"]]
        previous = {key: each | {"goal": None} for key, each in state["previous"].items()}
        state = state | {"sample": sample, "previous": previous}
    return _with_fills_and_alarm(state) if state["version"] < 4 else state


def _with_fills_and_alarm(state: dict[str, Any]) -> dict[str, Any]:
    """Up to version 3, flat fills were kept by class, and only the history had the alarm."""
    fills = dict(state.get("fills", []))
    previous = {
        key: stored | {"fill": stored.get("pattern") or fills.get(stored["target"], 0.0)}
        for key, stored in state["previous"].items()
    }
    fitted = [run for run in state["history"] if run["stage"] == "fit"]
    alarm = fitted[-1].get("shortcut") if fitted else None
    standing = dict.fromkeys(state.get("announced", []), alarm) if alarm else {}
    return state | {"previous": previous, "standing": standing}
