"""The results that an output folder holds, as files move and the command is run again."""

import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Any, NamedTuple

from rex_captum import ExplanationSet
from rex_captum.folder import RunFolder, claim, is_ours, write_table
from rex_captum.loading.image_files import place_of, printable, read_file
from rex_captum.locations import diversity
from rex_captum.storage import keys_of, summed

from .photos import Photos
from .recipe import Recipe


class ImageFile(NamedTuple):
    path: Path
    place: Path
    digest: str


@dataclass(eq=False)
class Result:
    """An image file, and the summary's row for each of its sets, whose files start with `key`."""

    key: str
    place: Path
    digest: str
    target: int
    rows: list[dict[str, Any]]

    @property
    def keys(self) -> list[str]:
        return keys_of(self.key, len(self.rows))


class Results:
    """Those of one recipe. Those of another go once the first new one is saved."""

    def __init__(self, folder: RunFolder, recipe: Recipe, photos: Photos, overwrite: bool) -> None:
        self.folder, self.recipe, self.photos, self.overwrite = folder, recipe, photos, overwrite
        claim(folder.summary, folder.record_file, folder.concepts)
        self.record, found = folder.load_record(), photos.found
        self.by_key: dict[str, Result] = {}
        self.fills: dict[int, float] = {}  # by class, so that a folder chooses each once
        self.has_changed = False
        self._outdated: set[str] = set()
        self._loose: set[str] = set()  # some of an image's boxes, which is then explained again
        self._failures: dict[str, dict[str, Any]] = {}  # by place
        self._take_stock({_key(place): place for place in found.files})
        names = {printable(place.name) for place in found.files}
        for row in self.record.failures:
            # Those of folders that now open, and of files that have moved, are over.
            place = self._place(row["place"], row["file"])
            is_dropped = not lexists(place) and (overwrite or place.name in names)
            if place not in found.folders and not is_dropped:
                self._failures[printable(place)] = row

    @property
    def is_outdated(self) -> bool:
        """Whether the folder still holds the results of another recipe."""
        return bool(self._outdated)

    @property
    def accuracy(self) -> dict[str, list[int]]:
        truths = {place_of(path): target for path, target in self.photos.truths.items()}
        known = [(truths[x.place], x.target) for x in self.by_key.values() if x.place in truths]
        return summed((truth, (truth == target, 1)) for truth, target in known)

    def add(
        self, file: ImageFile, sets: Sequence[ExplanationSet], own: Result | None
    ) -> list[ExplanationSet]:
        """Save the sets as the result of `file`, in place of its `own` earlier one."""
        folder, self.has_changed = self.folder, True
        for key in [each for each in self._loose if each.startswith(_key(file.place))]:
            self._loose.remove(key)
            folder.remove_set(key)
        key = own.key if own and own.place == file.place else self._free_key(file.place)
        claim(*map(folder.picture, keys := keys_of(key, len(sets))))
        shown, truth = printable(file.path), self.photos.truths.get(file.path)
        origin = self.recipe.origin | {"image_sha256": file.digest, "parts": len(sets)}
        origin["image_place"], names = self._relative(file.place), self.photos.names
        sets = [each.named(shown, truth, names, **origin, part=at) for at, each in enumerate(sets)]
        for name, each in zip(keys[1:], sets[1:], strict=True):
            folder.save_set(name, each, with_picture=True)
        if own:  # renamed, so that a kill leaves neither two results of a file nor none
            folder.set_file(own.key).replace(folder.set_file(key))
        if sets:
            folder.save_set(key, sets[0], with_picture=True)  # last, since this marks it as done
            self.clear_failure(file)
        else:
            self.add_failure(file.path, "", "nothing_detected")
        for name in {key, *self.by_key.pop(own.key).keys} - set(keys) if own else ():
            folder.remove_set(name)
        if sets:
            self._note(key, file.place, sets)
        self._remove_outdated(keys)
        return sets

    def is_whole(self, file: ImageFile, own: Result) -> bool:
        """Whether nothing of it needs writing again."""
        names, truth = self.photos.names, self.photos.truths.get(file.path)
        label, row = names.get(own.target) or own.target, own.rows[0]
        if truth is not None and row["true_label"] != names[truth]:
            return False
        is_current = (own.place, own.digest, row["label"]) == (file.place, file.digest, label)
        return is_current and all(self.folder.picture(key).exists() for key in own.keys)

    def add_failure(self, path: Path, cause: str, status: str = "failed") -> None:
        place = place_of(path)
        row = {"file": printable(path), "status": status, "error": cause}
        self._failures[printable(place)] = row | {"place": printable(self._relative(place))}

    def clear_failure(self, file: ImageFile) -> None:
        self._failures.pop(printable(file.place), None)

    def save(self) -> None:
        """The record and the summary. If nothing new has worked, the folder stays as it was."""
        good = [x for x in self.by_key.values() if printable(x.place) not in self._failures]
        rows, record = [row for each in good for row in each.rows], self.record
        if self._outdated or not (rows or self._failures):
            return
        luck = summed(pair for row in rows for pair in row["luck"].items())
        record.totals |= {"images": len(good), "sets": len(rows), "luck": luck}
        record.failures = list(self._failures.values())
        self.folder.save_record(self.recipe.recorded(record))
        write_table(self.folder.summary, sorted(rows + record.failures, key=lambda x: x["file"]))

    def _take_stock(self, places: dict[str, Path]) -> None:
        parts: dict[str, ExplanationSet] = {}
        for key in reversed(self.folder.set_keys()):  # so that an image's first set comes last
            if (first := self._checked(key)) is None:
                continue
            parts[key] = first
            names, digest = keys_of(key, first.origin.get("parts", 1)), first.origin["image_sha256"]
            is_whole = all(x in parts and parts[x].origin["image_sha256"] == digest for x in names)
            if is_whole and not first.origin.get("part"):
                recorded = first.origin.get("image_place")
                place = self._place(recorded, first.name or "")
                place = place if recorded and lexists(place) else places.get(key, place)
                self._note(key, place, list(map(parts.pop, names)))
        self._loose = set(parts)

    def _checked(self, key: str) -> ExplanationSet | None:
        """The set, if it is a result of this recipe."""
        file = self.folder.set_file(key)
        not_ours = FileExistsError(f"{file} is not ours. Move it away, or choose another --out.")
        try:
            saved = self.folder.load_set(key)
        except ValueError as error:
            if not is_ours(self.folder.picture(key)):
                raise not_ours from error
            refusal = f"{error} To replace it, pass --overwrite."
        else:
            if "model_sha256" not in saved.origin:
                raise not_ours
            if not (other := self.recipe.difference(saved)):
                return saved
            refusal = (
                f"{self.folder.path} holds results of {other}, such as {file.name}. "
                "Choose another --out, or pass --overwrite to replace them all."
            )
        if not self.overwrite:
            raise ValueError(refusal)
        self._outdated.add(key)
        return None

    def _remove_outdated(self, replaced: Iterable[str]) -> None:
        if self._outdated:
            self.folder.remove_outputs()
            for key in self._outdated.difference(replaced):
                self.folder.remove_set(key)
            said = f"Removed {len(self._outdated)} earlier results from {self.folder.path}."
            print(said, file=sys.stderr)
            self._outdated, self.record.findings, self.record.totals = set(), [], {}

    def _note(self, key: str, place: Path, sets: Sequence[ExplanationSet]) -> None:
        where = {"place": printable(self._relative(place))}
        rows = [
            _row_of(each) | where | {"result": self.folder.set_file(name).name}
            for name, each in zip(keys_of(key, len(sets)), sets, strict=True)
        ]
        self.by_key[key] = Result(key, place, sets[0].origin["image_sha256"], sets[0].target, rows)
        for each in sets:
            if each.class_fill is not None:
                self.fills.setdefault(each.target, each.class_fill)

    def _free_key(self, place: Path) -> str:
        keys = (_key(place, attempt) for attempt in count())
        return next(x for x in keys if x in self._outdated or not lexists(self.folder.set_file(x)))

    def _relative(self, place: Path) -> str:
        """From this folder, so that it holds in any working directory, and in a moved project."""
        with suppress(ValueError):  # on another drive
            place = Path(os.path.relpath(place, self.folder.path.resolve()))
        return place.as_posix()

    def _place(self, relative: str | None, name: str) -> Path:
        """By the name as it was typed, where no more is known."""
        return place_of(self.folder.path.resolve() / relative if relative else Path(name))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def match(
    files: Sequence[ImageFile], results: Iterable[Result]
) -> dict[ImageFile, tuple[Result | None, Result | None]]:
    """Each file's own result, perhaps of its earlier content, and any result of its content.

    No two files own one result. Content comes before place, so files may swap names.
    """
    by_content, by_place = defaultdict(list), defaultdict(list)
    for result in results:
        by_content[result.digest].append(result)
        by_place[result.place].append(result)
    owned: dict[ImageFile, Result] = {}
    taken: set[Result] = set()
    for candidates in (
        lambda file: (each for each in by_place[file.place] if each.digest == file.digest),
        lambda file: (e for e in by_content[file.digest] if e not in taken and _has_left(e)),
        lambda file: by_place[file.place],
    ):
        for file in files:
            free = (each for each in candidates(file) if each not in taken)
            if file not in owned and (own := next(free, None)):
                owned[file] = own
                taken.add(own)
    return {file: (owned.get(file), next(iter(by_content[file.digest]), None)) for file in files}


def _has_left(result: Result) -> bool:
    try:
        return digest_of(read_file(result.place)) != result.digest
    except OSError:
        return True


def _key(place: Path, attempt: int = 0) -> str:
    """A file name that no other input shares."""
    digest = digest_of(os.fsencode(place) + bytes(attempt))
    return f"{printable(place.stem)[:48]}-{digest[:10]}"


def _row_of(each: ExplanationSet) -> dict[str, Any]:
    outside = each.outside
    return {
        "file": each.name or "",
        "label": each.label or each.target,
        "true_label": each.true_name or "",
        "confidence": round(each.confidence, 4),
        "count": len(each),
        "status": each.status.value,
        "smallest_area": round(float(each.areas[0]), 4) if len(each) else "",
        "diversity": round(diversity(each.masks), 4),
        "passes": each.passes,
        "luck": each.origin.get("luck", {}),
        "model": each.origin.get("model", ""),
        "box": " ".join(str(max(round(corner), 0)) for corner in getattr(each.goal, "box", ())),
        "outside": round(float(outside.mean()), 4) if outside is not None and len(each) else "",
    }
