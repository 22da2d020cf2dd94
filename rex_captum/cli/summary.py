"""summary.csv: a row for each file. It is also where failures are remembered."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rex_captum import ExplanationSet
from rex_captum.locations import diversity

from .tables import header_of, read_table, write_table

Row = dict[str, Any]
COLUMNS = [
    "result", "file", "label", "confidence", "count", "status", "smallest_area", "diversity",
    "passes", "model", "error", "place", "true_label",
]  # fmt: skip


def row_of(each: ExplanationSet) -> Row:
    return {
        "file": each.name,
        "label": each.label or each.target,
        "true_label": each.true_name or "",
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
    if header_of(path) not in (COLUMNS, COLUMNS[:-2]):  # or 0.1.0's
        raise FileExistsError(
            f"{path} is not ours, or has been edited. Move it away, or choose another --out."
        )
    return [
        dict.fromkeys(COLUMNS, "") | row for row in read_table(path) if row["status"] == "failed"
    ]


def write_summary(path: Path, rows: Iterable[Row]) -> None:
    write_table(path, COLUMNS, sorted(rows, key=lambda row: str(row["file"])))
