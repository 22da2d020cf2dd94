"""The sets of one folder: a run of the command, or one validation run."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from rex_captum import ExplanationSet, Findings, Shortcut, targets
from rex_captum.drawing import heat_picture, short_names, without_folders
from rex_captum.locations import bins_as_picture
from rex_captum.metrics import WorstClassHotspot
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
        self.sets: list[dict[str, Any]] = []
        self._classes: dict[str, _Class] = defaultdict(_Class)
        self._made: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, each: ExplanationSet, name: str, image: str) -> None:
        self.sets.append(entry_of(each, self.album) | {"name": name, "image": image})
        self._classes[each.target_name].add(each)
        if each.true_target is not None and each.is_prediction:
            truth = self._classes[(each.true_name if each.is_mistake else None) or each.target_name]
            truth.target = each.true_target
            truth.accuracy += (not each.is_mistake, 1)
        for title, value in _made(each).items():
            self._made[title][value] = None

    def content(self) -> dict[str, Any]:
        shortcuts, latest = [x for some in self.audits for x in some], self.audits[:1]
        carriers = [name for each in shortcuts for name in _carriers(each)]
        names = short_names([*(each["name"] for each in self.sets), *carriers])
        surest_first = sorted(self.sets, key=lambda each: -each["confidence"])
        # Findings that the record names, but that cannot be read, are no all-clear.
        clean = None if self.record.findings else self.record.totals.get("checked")
        return {
            "title": epoch_in(self.record.training),
            "sets": [each | {"name": names[each["name"]]} for each in surest_first],
            "classes": [self._class(label, each) for label, each in self._classes.items()],
            "checked": latest[0].checked if latest else clean,
            "doubt": latest[0].doubt if latest else None,
            "notes": [note for each in latest for note in each.notes],
            "cleared": [
                _class_and_kind(x) for some in latest for x in some.checks if x.verdict == "cleared"
            ],
            "shortcuts": [self._shortcut(each, names) for each in shortcuts],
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
        return row

    def _shortcut(self, each: Shortcut, names: dict[str, str]) -> dict[str, Any]:
        strips = [
            x._asdict() | {"pictures": list(map(self.album.add, x.pictures))} for x in each.strips()
        ]
        return _class_and_kind(each) | {
            "sentence": str(each),
            "advice": each.cue.words.advice,
            "flips": each.flips,
            "strips": strips,
            "carriers": [names[name] for name in _carriers(each)],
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
    return (
        "epoch {epoch}, step {step}".format(**origin) if origin.keys() >= {"epoch", "step"} else ""
    )


def _class_and_kind(each: Check) -> dict[str, Any]:
    return {"kind": each.kind, "label": each.label, "target": each.target, "isNamed": each.is_named}


def _carriers(each: Shortcut) -> list[str]:
    pairs = zip(each.names, each.carriers, strict=True)
    return [name or f"image {at}" for name, at in pairs if name or at is not None]


def _made(each: ExplanationSet) -> dict[str, str]:
    origin, unknown = each.origin, "not recorded"
    weights = [origin.get("weights")]
    if "model_sha256" in origin:
        weights.append(f"fingerprint {origin['model_sha256'][:12]}")
    if epoch := epoch_in(origin):
        weights.append(f"as validated at {epoch}")
    removal = origin.get("removal") or ("baselines" if "removal" in origin else unknown)
    if removal == "measured" and each.flat_fill is not None:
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
