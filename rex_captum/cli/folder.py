"""The output folder: its results and failures, and the summary of them all."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from PIL import Image

from rex_captum import ExplanationSet
from rex_captum.loading.finding import PICTURE_SUFFIX, Found, place_of
from rex_captum.storage import SUFFIX, atomic_write

from .carriers import remove_findings
from .matching import ImageFile, Result
from .recipe import Recipe
from .summary import Row, read_failures, row_of, write_summary

NOT_OURS = "is not ours. Move it away, or choose another --out."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, so it ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".rex-captum.lock"
    try:
        held = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise OSError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another --out."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release
                path.unlink()


class Folder:
    """Holds the results of one recipe. Those of another go once the first new one is in hand."""

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        found: Found,
        overwrite: bool,
        truths: Mapping[Path, tuple[int, str]],
    ) -> None:
        self.truths, self._folder_names = truths, dict(truths.values())
        self.path, self.recipe, self.overwrite = path, recipe, overwrite
        self.results: dict[str, Result] = {}
        self.fills: dict[int, float] = {}  # by class, so that a folder chooses each once
        self._outdated: list[str] = []
        self._failures = self._earlier_failures(found)
        places = {_key(place): place for place in found.files}
        for file in sorted(path.glob(f"*{SUFFIX}")):
            self._take_stock(file, places)
        for partial in path.glob(".*.partial"):  # left by a kill
            if re.fullmatch(r"\.[0-9a-f]{32}", partial.stem):
                partial.unlink()

    def add(self, file: ImageFile, explained: ExplanationSet, own: Result | None) -> ExplanationSet:
        """Save `explained` as the result of `file`, in place of its `own` earlier one."""
        self._remove_outdated()
        key = own.key if own and own.place == file.place else self._free_key(file.place)
        if os.path.lexists(picture := self._picture(key)) and not _is_our_picture(picture):
            raise FileExistsError(f"{picture} {NOT_OURS}")
        origin = {"image_sha256": file.digest, "image_place": self._relative(file.place)}
        true_target, true_label = self.truths.get(file.path, (None, None))
        explained = replace(
            explained,
            name=printable(file.path),
            label=self.label(explained.target),
            true_target=true_target,
            true_label=true_label,
            origin=explained.origin | self.recipe.origin | origin,
        )
        if own:  # renamed, so that a kill leaves neither two sets of a file nor none
            self._remove_picture(own.key)
            self._set(self.results.pop(own.key).key).replace(self._set(key))
        with atomic_write(picture) as stream:
            explained.plot().savefig(stream, format="png")
        explained.save(self._set(key))  # last, since this marks it as done
        self._note(key, file.place, explained)
        self.clear_failure(file)
        return explained

    def label(self, target: int) -> str | None:
        return self.recipe.model.label(target) or self._folder_names.get(target)

    def is_whole(self, file: ImageFile, own: Result) -> bool:
        """Whether nothing of it needs writing again."""
        label = self.label(own.target) or own.target
        if file.path in self.truths and own.row["true_label"] != self.truths[file.path][1]:
            return False
        is_current = (own.place, own.digest, own.row["label"]) == (file.place, file.digest, label)
        return is_current and self._picture(own.key).exists()

    def load(self, result: Result) -> ExplanationSet:
        return ExplanationSet.load(self._set(result.key))

    def add_failure(self, path: Path, cause: str) -> None:
        place = place_of(path)
        row = {"file": printable(path), "status": "failed", "error": cause}
        self._failures[printable(place)] = row | {"place": printable(self._relative(place))}

    def clear_failure(self, file: ImageFile) -> None:
        self._failures.pop(printable(file.place), None)

    def write_summary(self) -> None:
        if self._outdated:  # nothing new has worked, so the folder stays as it was
            return
        rows = [e.row for e in self.results.values() if printable(e.place) not in self._failures]
        if rows := [*rows, *self._failures.values()]:
            write_summary(self.path / "summary.csv", rows)

    def _earlier_failures(self, found: Found) -> dict[str, Row]:
        """By place. Those of folders that now open, and of files that have moved, are over."""
        names, failures = {printable(place.name) for place in found.files}, {}
        for row in read_failures(self.path / "summary.csv"):
            place = self._place(row["place"], row["file"])
            is_dropped = not os.path.lexists(place) and (self.overwrite or place.name in names)
            if place not in found.folders and not is_dropped:
                failures[printable(place)] = row
        return failures

    def _take_stock(self, file: Path, places: dict[str, Path]) -> None:
        key = file.name.removesuffix(SUFFIX)
        try:
            saved = ExplanationSet.load(file)
        except ValueError as error:
            if not _is_our_picture(self._picture(key)):
                raise FileExistsError(f"{file} is damaged, or {NOT_OURS}") from error
            return self._outdate(key, f"{error} To replace it, pass --overwrite.")
        if "model_sha256" not in saved.origin:
            raise FileExistsError(f"{file} {NOT_OURS}")
        if other := self.recipe.difference(saved):
            return self._outdate(
                key,
                f"{self.path} holds results of {other}, such as {file.name}. "
                "Choose another --out, or pass --overwrite to replace them all.",
            )
        recorded = saved.origin.get("image_place")
        place = self._place(recorded, saved.name or "")
        is_known = recorded and os.path.lexists(place)
        return self._note(key, place if is_known else places.get(key, place), saved)

    def _outdate(self, key: str, refusal: str) -> None:
        if not self.overwrite:
            raise ValueError(refusal)
        self._outdated.append(key)

    def _remove_outdated(self) -> None:
        if not self._outdated:
            return
        from rex_captum.report import remove_report  # imports torchmetrics, which takes seconds

        remove_report(self.path)
        remove_findings(self.path)
        (self.path / "summary.csv").unlink(missing_ok=True)
        for key in self._outdated:
            self._remove_picture(key)
            self._set(key).unlink()
        print(f"Removed {len(self._outdated)} earlier results from {self.path}.", file=sys.stderr)
        self._outdated = []

    def _remove_picture(self, key: str) -> None:
        if _is_our_picture(self._picture(key)):
            self._picture(key).unlink()

    def _note(self, key: str, place: Path, saved: ExplanationSet) -> None:
        row = row_of(saved) | {"result": key + SUFFIX, "place": printable(self._relative(place))}
        self.results[key] = Result(key, place, saved.origin["image_sha256"], saved.target, row)
        if saved.flat_fill is not None:
            self.fills.setdefault(saved.target, saved.flat_fill)

    def _free_key(self, place: Path) -> str:
        keys = (_key(place, attempt) for attempt in count())
        return next(key for key in keys if not os.path.lexists(self._set(key)))

    def _relative(self, place: Path) -> str:
        """From this folder, so that it holds in any working directory, and in a moved project."""
        with suppress(ValueError):  # on another drive
            place = Path(os.path.relpath(place, self.path.resolve()))
        return place.as_posix()

    def _place(self, relative: str | None, name: str) -> Path:
        """0.1.0 recorded only the name as it was typed."""
        return place_of(self.path.resolve() / relative if relative else Path(name))

    def _set(self, key: str) -> Path:
        return self.path / (key + SUFFIX)

    def _picture(self, key: str) -> Path:
        return self.path / (key + PICTURE_SUFFIX)


def printable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _key(place: Path, attempt: int = 0) -> str:
    """A file name that no other input shares."""
    digest = hashlib.sha256(os.fsencode(place) + bytes(attempt))
    return f"{printable(place.stem)[:48]}-{digest.hexdigest()[:10]}"


def _is_our_picture(path: Path) -> bool:
    with suppress(OSError), Image.open(path, formats=["PNG"]) as picture:
        return picture.info.get("Software", "").startswith("Matplotlib")
    return False
