"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rex_captum.storage import atomic_write

FORMULA_STARTS = ("=", "+", "-", "@")


def header_of(path: Path) -> list[str]:
    return next(iter(_text(path).splitlines()), "").split(",")


def read_table(path: Path) -> list[dict[str, str]]:
    rows = csv.DictReader(io.StringIO(_text(path), newline=""), restval="")
    return [{column: _restored(cell) for column, cell in row.items() if column} for row in rows]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _inert(value) for column, value in row.items()})
    with atomic_write(path) as file:
        file.write(table.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark


def _inert(value: object) -> object:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _restored(cell: str) -> str:
    return cell[1:] if _inert(cell[1:]) == cell else cell


def _text(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig", "replace") if path.is_file() else ""
