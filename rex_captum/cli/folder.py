"""The output folder: which results are done, and the summary of them all."""

import csv
import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rex_captum import ExplanationSet, REXConfig
from rex_captum.loading.images import PICTURE_SUFFIX, place_of
from rex_captum.locations import diversity
from rex_captum.storage import SUFFIX, atomic_write

COLUMNS = (
    "result", "file", "label", "confidence", "count", "status", "smallest_area", "diversity",
    "passes", "model", "error",
)  # fmt: skip


class Folder:
    """A result is done once its set is saved, so the set is written after its picture."""

    def __init__(
        self,
        path: Path,
        model: str,
        config: REXConfig,
        parts: dict[str, str | None],
        overwrite: bool,
    ) -> None:
        self.path, self.model, self.config, self.overwrite = path, model, config, overwrite
        self.parts = parts_of(parts)
        self.rows: dict[str, dict[str, object]] = {}
        self.digests: dict[str, str] = {}  # of the images that are done
        summary = path / "summary.csv"
        if summary.exists() and b"result" not in summary.read_bytes()[:16] and not overwrite:
            raise ValueError(f"{summary} is not ours. Choose another --out, or pass --overwrite.")
        for file in sorted(path.glob(f"*{SUFFIX}")):
            self._take_stock(file)
        for partial in path.glob(".*.partial"):  # left by a kill
            partial.unlink()

    def _take_stock(self, file: Path) -> None:
        try:
            saved = ExplanationSet.load(file)
        except ValueError as error:
            if self.overwrite:
                return
            raise ValueError(f"{error} To replace it, pass --overwrite.") from error
        key = file.name.removesuffix(SUFFIX)
        self.rows[key] = _row(saved)
        same_model = saved.origin.get("model_sha256") == self.model
        same_config = replace(saved.config, batch_size=self.config.batch_size) == self.config
        if same_model and same_config and self.parts == parts_of(saved.origin):
            self.digests[key] = saved.origin["image_sha256"]
        elif not self.overwrite:
            other = "other settings" if same_model else "another model"
            raise ValueError(
                f"{self.path} holds results of {other}, such as {file.name}. "
                "Choose another --out, or pass --overwrite."
            )

    def is_done(self, image: Path, digest: str) -> bool:
        key = _key(image)
        if self.digests.get(key, digest) != digest and not self.overwrite:
            raise FileExistsError(
                "the image has changed since it was explained. Pass --overwrite to redo it."
            )
        return self.digests.get(key) == digest and (self.path / (key + PICTURE_SUFFIX)).exists()

    def add(self, image: Path, explanations: ExplanationSet) -> None:
        key = _key(image)
        (self.path / (key + SUFFIX)).unlink(missing_ok=True)  # or it might outlive its picture
        with atomic_write(self.path / (key + PICTURE_SUFFIX)) as file:
            explanations.plot().savefig(file, format="png")
        explanations.save(self.path / (key + SUFFIX))
        self.rows[key] = _row(explanations)

    def add_failure(self, image: Path, cause: str) -> None:
        self.rows[_key(image)] = {"file": printable(image), "status": "failed", "error": cause}

    def write_summary(self) -> None:
        table = io.StringIO()
        writer = csv.DictWriter(table, COLUMNS)
        writer.writeheader()
        for key, row in sorted(self.rows.items(), key=lambda item: str(item[1]["file"])):
            cells = row if "error" in row else row | {"result": key + SUFFIX}
            writer.writerow({column: _inert(value) for column, value in cells.items()})
        with atomic_write(self.path / "summary.csv") as file:
            file.write(table.getvalue().encode("utf-8-sig"))  # Excel needs the mark


def parts_of(origin: Mapping[str, Any]) -> dict[str, str]:
    """The flags, like sets of version 1, have None for the default."""
    return {
        "removal": origin.get("removal") or "baselines",
        "ranking": origin.get("ranking") or "responsibility",
    }


def printable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _key(image: Path) -> str:
    """A file name that no other input shares."""
    place = hashlib.sha256(os.fsencode(place_of(image)))
    return f"{printable(image.stem)[:48]}-{place.hexdigest()[:10]}"


def _row(each: ExplanationSet) -> dict[str, object]:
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


def _inert(value: object) -> object:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
