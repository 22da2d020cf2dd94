"""carriers.csv: a row for each file that carries a shortcut."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rex_captum import Findings
from rex_captum.shortcuts import FILE_NAME

from .tables import header_of, write_table

COLUMNS = ["file", "true_label", "finding", "kind", "gives", "left", "top", "right", "bottom"]


def check_carriers(path: Path) -> None:
    if os.path.lexists(path) and header_of(path) != COLUMNS:
        raise FileExistsError(f"{path} is not ours. Move it away, or choose another --out.")


def write_carriers(path: Path, findings: Findings, true_labels: Mapping[str, str]) -> None:
    rows = []
    for number, each in enumerate(findings, 1):
        for place, name in enumerate(each.names):
            box = each.boxes[place] if each.boxes else [""] * 4
            cells = [name, true_labels.get(name or "", ""), number, each.kind, each.label, *box]
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
    write_table(path, COLUMNS, rows)


def remove_findings(folder: Path) -> None:
    """For when their model's results are gone. Other files of these names stay."""
    if header_of(folder / "carriers.csv") == COLUMNS:
        (folder / "carriers.csv").unlink()
    with suppress(OSError, ValueError):
        Findings.load(folder / FILE_NAME)
        (folder / FILE_NAME).unlink()
