"""The sets of one folder: a run of the command, or one validation run."""

from collections import defaultdict
from dataclasses import asdict, fields, replace
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from torch import Tensor

from rex_captum import Concept, Concepts, ExplanationSet, Findings, Shortcut, targets
from rex_captum.drawing import heat_picture, short_names, without_folders
from rex_captum.loading.datasets import fingerprints
from rex_captum.locations import bins_as_picture
from rex_captum.metrics import WorstClassHotspot
from rex_captum.normalisation import AS_PIXELS
from rex_captum.shortcuts import Check
from rex_captum.storage import Record

from .album import Album
from .entries import entry_of

LEANS = 0.25  # the share of a class's explanations in one place that is worth a word


class Snapshot:
    def __init__(self, album: Album) -> None:
        self.album = album
        self.record = Record()
        self.audits: list[Findings] = []  # the latest first
        self.concepts = Concepts()
        self.sets: list[dict[str, Any]] = []
        self._numbers: dict[tuple[str, int], int] = {}  # of the sets, by pixels and class
        self._classes: dict[str, _Class] = defaultdict(_Class)
        self._copies: dict[str, dict[str | None, str]] = defaultdict(dict)
        self._weights: set[str | None] = set()
        self._made: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, each: ExplanationSet, name: str, image: str) -> None:
        copies = self._copies[image]  # of one photo, under other names
        copies.setdefault(each.name, f"{image}~{len(copies) + 1}" if copies else image)
        facts = {"name": name, "image": copies[each.name], "id": each.origin.get("image")}
        self._numbers.setdefault((fingerprints(each.image[None])[0], each.target), len(self.sets))
        self.sets.append(entry_of(each, self.album) | facts | {"number": len(self.sets)})
        self._weights.add(each.origin.get("model_sha256"))
        self._classes[each.target_name].add(each)
        if each.true_target is not None and each.is_prediction:
            truth = self._classes[(each.true_name if each.is_mistake else None) or each.target_name]
            truth.target = each.true_target
            truth.accuracy += (not each.is_mistake, 1)
        for title, value in _made(each).items():
            self._made[title][value] = None

    def content(self) -> dict[str, Any]:
        shortcuts, latest = [x for some in self.audits for x in some], self.audits[:1]
        to_review = [each for some in latest for each in some.to_review]
        named = [name for each in shortcuts + to_review for name in each.carrier_names if name]
        named += [each["name"] for each in self.sets]
        # A file's name may come again in another class's folder, also where the page lacks that.
        folders = {PureWindowsPath(each).parent for each in named}
        names = short_names(named, 1 + (len(folders) > len({x.parent for x in folders}) == 1))
        totals = self.record.totals
        surest_first = sorted(self.sets, key=lambda each: -each["confidence"])
        # Findings that the record names, but that cannot be read, are no all-clear.
        clean = None if self.record.findings else self.record.totals.get("checked")
        return {
            "title": epoch_in(self.record.training),
            "sets": [each | {"name": names[each["name"]]} for each in surest_first],
            "classes": [self._class(label, each) for label, each in self._classes.items()],
            "conceptNotes": list(map(without_folders, self.concepts.notes)),
            "checked": latest[0].checked if latest else clean,
            "doubt": latest[0].doubt if latest else None,
            "notes": [note for each in latest for note in each.notes],
            "checks": [_check(each) for some in latest for each in some.checks],
            "weights": next(iter(self._weights)) if len(self._weights) == 1 else None,
            "retained": totals.get("retained", {}),
            "mistakes": sum(of - right for right, of in totals.get("accuracy", {}).values()),
            "shortcuts": [
                self._shortcut(each, names, (file, at))
                for file, some in zip(self.record.findings, self.audits, strict=False)
                for at, each in enumerate(some)
            ],
            "toReview": [
                self._shortcut(each, names, (self.record.findings[0], at))
                for at, each in enumerate(to_review)
            ],
            "made": {title: "; ".join(values) for title, values in self._made.items()},
        }

    def _class(self, label: str, each: "_Class") -> dict[str, Any]:
        # An audit and a callback classify many more images than they explain.
        accuracy, luck = (
            self.record.totals.get(name, {}).get(str(each.target), own)
            for name, own in (("accuracy", each.accuracy.tolist()), ("luck", [0, 0]))
        )
        row = {"label": label, "accuracy": accuracy, "luck": luck}
        if (share := float(each.hotspot.compute()) if each.hotspot.has_data else 0) > LEANS:
            shares = each.hotspot.class_maps()[0][1].sqrt()
            picture = heat_picture(bins_as_picture(shares, each.dimensions))
            row["leans"] = {"share": share, "map": self.album.add(picture)}
        for tally in (own := self.concepts.of(each.target)).classes:
            row |= {"restsOn": own.summary(tally), "concepts": list(map(self._concept, own))}
        return row

    def _concept(self, concept: Concept) -> dict[str, Any]:
        """A member is the number of a set, and of an explanation in it."""
        numbers = [self._numbers.get((x.fingerprint, concept.target)) for x in concept.provenance]
        pairs = zip(numbers, concept.provenance, strict=True)
        members = [[number, each.number] for number, each in pairs if number is not None]
        return {"title": f"Concept {concept.number} {concept.facts}", "members": members}

    def _thumbnail(self, pixels: Tensor | None) -> int | None:
        if pixels is None:
            return None
        return self.album.add(AS_PIXELS.picture(pixels.numpy() / 255), is_smooth=True)

    def _shortcut(
        self, each: Shortcut, names: dict[str, str], file: tuple[str, int]
    ) -> dict[str, Any]:
        strips = [
            x._asdict() | {"pictures": list(map(self.album.add, x.pictures))} for x in each.strips()
        ]
        return _check(each) | {
            "sentence": str(each),
            "words": each.cue.words._asdict(),
            "reliance": each.reliance,
            "images": each.images,
            "unknown": each.carrier_names.count(None),
            "file": file,
            "strips": strips,
            "carriers": [
                {"name": names[name], "picture": self._thumbnail(small)}
                for name, small in zip(each.carrier_names, each.thumbnails, strict=True)
                if name
            ],
        }


class _Class:
    def __init__(self) -> None:
        self.target, self.dimensions = 0, 2
        self.accuracy, self.hotspot = np.zeros(2, int), WorstClassHotspot(1)

    def add(self, each: ExplanationSet) -> None:
        self.target, self.dimensions = each.target, each.responsibility.ndim
        self.hotspot.update([replace(each, target=0, goal=targets.Class(0))])


def epoch_in(origin: dict[str, Any]) -> str:
    """Empty for a set that no training made."""
    is_trained = origin.keys() >= {"epoch", "step"}
    return "epoch {epoch}, step {step}".format(**origin) if is_trained else ""


def _check(each: Check) -> dict[str, Any]:
    return {x.name: getattr(each, x.name) for x in fields(Check)} | {"isNamed": each.is_named}


def _made(each: ExplanationSet) -> dict[str, str]:
    origin, unknown = each.origin, "not recorded"
    weights = [origin.get("weights")]
    if "model_sha256" in origin:
        weights.append(f"fingerprint {origin['model_sha256'][:12]}")
    if epoch := epoch_in(origin):
        weights.append(f"as validated at {epoch}")
    removal = origin.get("removal") or ("baselines" if "removal" in origin else unknown)
    if "pattern" in origin:
        removal = "a made-up pattern, which is shown faded"
    elif removal == "measured" and each.flat_fill is not None:
        removal = f"a measured fill of {each.flat_fill:g}"
    elif removal in ("baselines", unknown) and each.flat_fill is not None:
        removal = f"a flat fill of {each.flat_fill:g}"
    settings = [f"{key} {value}" for key, value in asdict(each.config).items() if value is not None]
    return {
        "Model": without_folders(str(origin.get("model", unknown))),
        "Weights": ", ".join(filter(None, weights)) or unknown,
        "Removal": str(removal),
        "Ranking": str(origin.get("ranking") or "responsibility"),
        "Settings": ", ".join(settings),
        "Precision": each.precision or unknown,
        "Version": f"rex-captum {origin.get('version', unknown)}",
    }
