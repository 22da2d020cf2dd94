"""A run's folder. Nothing else knows the names of its files."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from PIL.PngImagePlugin import PngImageFile

from .concepts import Concepts
from .loading.image_files import PICTURE_SUFFIX
from .results import ExplanationSet
from .shortcuts import Findings
from .storage import SUFFIX, AnyPath, Record, atomic_write, read_record, write_record

COLUMNS = {
    "summary": (
        "result file label confidence count status smallest_area diversity passes model error "
        "place true_label box outside"
    ).split(),
    "carriers": "file true_label finding kind gives left top right bottom".split(),
    "masks": "mask file result label confidence".split(),
}
MASK_MARK = "rex-captum masks"
REPORT_MARKS = (b"<title>REX report</title>", b'<script id="data" type="application/json">')


class RunFolder:
    """The `--out` of a command, or one validation run's folder. A URL can only be written to."""

    def __init__(self, path: AnyPath) -> None:
        self._root, self.path = os.fspath(path), Path(path)
        self.record_file, self.report = self.path / "run.json", self.path / "report.html"
        self.summary, self.carriers = self.path / "summary.csv", self.path / "carriers.csv"
        self.findings, self.masks = self.path / "shortcuts.npz", self.path / "masks"
        self.verdicts, self.retest = self.path / "verdicts.json", self.path / "retest.json"
        self.concepts, self.mask_table = self.path / "concepts.npz", self.masks / "masks.csv"

    @staticmethod
    def under(top: Path) -> list["RunFolder"]:
        """Every folder with sets or a record, at any depth."""
        files = [*top.rglob(f"[!.]*{SUFFIX}"), *filter(is_ours, top.rglob("run.json"))]
        return list(map(RunFolder, sorted({each.parent for each in files})))

    def set_keys(self) -> list[str]:
        return sorted(each.name.removesuffix(SUFFIX) for each in self.path.glob(f"[!.]*{SUFFIX}"))

    def set_file(self, key: str) -> Path:
        return self.path / (key + SUFFIX)

    def picture(self, key: str) -> Path:
        return self.path / (key + PICTURE_SUFFIX)

    def mask(self, key: str, number: int) -> Path:
        return self.masks / f"{key}-{number}{PICTURE_SUFFIX}"

    def load_set(self, key: str) -> ExplanationSet:
        return ExplanationSet.load(self.set_file(key))

    def save_set(self, key: str, each: ExplanationSet, with_picture: bool = False) -> None:
        if with_picture:  # first, since the set marks the work as done
            with atomic_write(self.picture(key)) as stream:
                each.plot().savefig(stream, format="png")
        each.save(f"{self._root}/{key}{SUFFIX}")

    def remove_set(self, key: str) -> None:
        discard(self.picture(key))
        self.set_file(key).unlink(missing_ok=True)

    def load_record(self) -> Record:
        return read_record(self.record_file, map(self.set_file, self.set_keys()))

    def save_record(self, record: Record) -> None:
        write_record(f"{self._root}/{self.record_file.name}", record)

    def load_findings(self, record: Record) -> list[Findings]:
        """Those of each audit, the latest first."""
        return [Findings.load(self.path / Path(name).name) for name in record.findings]

    def save_findings(self, findings: Findings, record: Record) -> None:
        findings.save(f"{self._root}/{self.findings.name}")
        record.findings = list(dict.fromkeys([self.findings.name, *record.findings]))

    def load_concepts(self) -> Concepts:
        return Concepts.load(self.concepts) if is_ours(self.concepts) else Concepts()

    def save_concepts(self, concepts: Concepts) -> None:
        """Those of the sets that are here now."""
        if concepts.classes:
            concepts.save(f"{self._root}/{self.concepts.name}")
        else:
            discard(self.concepts)

    def set_findings_aside(self, record: Record) -> None:
        """Copies the latest audit's files to numbered ones, so that another may follow."""
        for number in count(1):
            copies = {x: x.with_stem(f"{x.stem}-{number}") for x in (self.findings, self.carriers)}
            if not any(map(os.path.lexists, copies.values())):
                break
        for file in filter(is_ours, copies):
            with atomic_write(copies[file]) as stream:
                stream.write(file.read_bytes())
        record.findings.insert(1, copies[self.findings].name)

    def remove_masks(self) -> None:
        discard(*self.masks.glob(f"*{PICTURE_SUFFIX}"), self.mask_table)

    def remove_outputs(self, but: Iterable[Path] = ()) -> None:
        """All that was made from sets which are gone, or by their model."""
        self.remove_masks()
        findings = [*self.path.glob("shortcuts*.npz"), *self.path.glob("carriers*.csv")]
        made = {self.report, self.summary, self.record_file, self.concepts, *findings}
        made |= {self.verdicts, self.retest}
        discard(*made.difference(but))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(lock := self.path / ".rex-captum.lock").acquire(timeout=0)
        except Timeout:
            raise OSError(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        with held:
            for partial in self.path.glob(".*.partial"):  # left by a kill
                if re.fullmatch(r"\.[0-9a-f]{32}", partial.stem):
                    partial.unlink()
            try:
                yield
            finally:
                with suppress(OSError):  # Windows removes it on release
                    lock.unlink()


def is_ours(path: Path) -> bool:
    """Whether rex-captum wrote the file, by what is in it."""
    with suppress(Exception):  # each reader has errors of its own
        if path.suffix == ".png":
            with PngImageFile(path) as picture:  # unlike Image.open, it takes any size
                return picture.info.get("Software", "").startswith(("Matplotlib", MASK_MARK))
        if path.suffix == ".csv":  # columns are only ever added
            header = path.read_text("utf-8-sig", "replace").splitlines()[0].split(",")
            return len(header) > 4 and any(header == x[: len(header)] for x in COLUMNS.values())
        if path.suffix in (".json", ".npz"):
            text = path.read_bytes() if path.suffix == ".json" else np.load(path)["header"].item()
            return json.loads(text)["format"].startswith("rex-captum")
        return all(mark in path.read_bytes() for mark in REPORT_MARKS)
    return False


def claim(*paths: Path) -> None:
    """A file that rex-captum did not write is never replaced."""
    for path in paths:
        if os.path.lexists(path) and not is_ours(path):
            raise FileExistsError(
                f"{path} is not ours, or has been edited. Move it away, or choose another --out."
            )


def discard(*paths: Path) -> None:
    for path in filter(is_ours, paths):
        path.unlink()


def write_table(path: Path, rows: Iterable[Mapping[str, object] | Sequence[object]]) -> None:
    """A row is its cells, in order or by column. No spreadsheet will run one as a formula."""
    writer, columns = csv.writer(table := io.StringIO()), COLUMNS[path.stem]
    for row in (columns, *rows):
        cells = [row.get(each, "") for each in columns] if isinstance(row, Mapping) else row
        writer.writerow(
            f"'{x}" if isinstance(x, str) and x.lstrip().startswith(tuple("=+-@")) else x
            for x in cells
        )
    with atomic_write(path) as file:
        file.write(table.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark
