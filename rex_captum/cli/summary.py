"""summary.csv: a row for each file. It is also where failures are remembered."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rex_captum import ExplanationSet
from rex_captum.locations import diversity
from rex_captum.storage import atomic_write

Row = dict[str, Any]
COLUMNS = [
    "result", "file", "label", "confidence", "count", "status", "smallest_area", "diversity",
    "passes", "model", "error", "place",
]  # fmt: skip
FORMULA_STARTS = ("=", "+", "-", "@")


def row_of(each: ExplanationSet) -> Row:
    return {
        "file": each.name,
        "label": each.label or each.target,
        "confidence": round(each.confidence, 4),
        "count": len(each),
        "status": each.status.value,
        "smallest_area": round(float(each.areas[0]), 4) if len(each) else "",
        "diversity": round(diversity(each.masks), 4),
        "passes": each.passes,
        "model": each.origin.get("model", ""),
    }


def read_failures(path: Path) -> list[Row]:
    if not os.path.lexists(path):
        return []
    text = path.read_bytes().decode("utf-8-sig", "replace") if path.is_file() else ""
    if text.splitlines()[:1] not in ([",".join(COLUMNS)], [",".join(COLUMNS[:-1])]):  # or 0.1.0's
        raise FileExistsError(
            f"{path} is not ours, or has been edited. Move it away, or choose another --out."
        )
    return [
        {column: _restored(row.get(column) or "") for column in COLUMNS}
        for row in csv.DictReader(io.StringIO(text, newline=""))
        if row["status"] == "failed"
    ]


def write_summary(path: Path, rows: Iterable[Row]) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, COLUMNS)
    writer.writeheader()
    for row in sorted(rows, key=lambda row: str(row["file"])):
        writer.writerow({column: _inert(value) for column, value in row.items()})
    with atomic_write(path) as file:
        file.write(table.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark


def _inert(value: object) -> object:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _restored(cell: str) -> str:
    return cell[1:] if _inert(cell[1:]) == cell else cell
