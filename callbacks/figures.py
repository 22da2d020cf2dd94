"""The figures and pictures of one run."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torchmetrics import Metric

from rex_captum import ExplanationSet, Status, metrics, plotting
from rex_captum.locations import hotspot_region

from .classifier import Classifier
from .memory import Memory

MOST_SETS_PICTURED = 64
MOST_CLASSES_PICTURED = 24
# What a first run that fails has to repeat: the figures of having explained nothing.
NOTHING_EXPLAINED = {"unexplained": 1.0} | dict.fromkeys(
    "count multi_share area diversity passes hotspot hotspot_worst_class".split()
    + "retained hotspot_reliance seconds".split(),
    0.0,
)


class Tally:
    """Sums over sets, of a size that does not grow with their number."""

    def __init__(self, classes: int) -> None:
        # Tallies are merged by hand, since a process that has failed could not join a sync.
        self.hotspot = metrics.Hotspot(sync_on_compute=False)
        self.by_class = metrics.WorstClassHotspot(classes, sync_on_compute=False)
        self.metrics: dict[str, Metric] = {
            "count": metrics.ExplanationCount(sync_on_compute=False),
            "multi_share": metrics.MultiShare(sync_on_compute=False),
            "unexplained": metrics.UnexplainedShare(sync_on_compute=False),
            "area": metrics.ExplanationArea(sync_on_compute=False),
            "diversity": metrics.ExplanationDiversity(sync_on_compute=False),
            "passes": metrics.ModelPasses(sync_on_compute=False),
            "hotspot": self.hotspot,
            "hotspot_worst_class": self.by_class,
        }
        self.counts: Counter[int] = Counter()

    def update(self, sets: Sequence[ExplanationSet]) -> None:
        self.counts.update(map(len, sets))
        for metric in self.metrics.values():
            metric.update(sets)

    def merge(self, other: "Tally") -> None:
        self.counts += other.counts
        for name, metric in self.metrics.items():
            metric.merge_state(other.metrics[name])

    def figures(self) -> dict[str, float]:
        return {name: float(metric.compute()) for name, metric in self.metrics.items()}

    def pictures(
        self, sets: Sequence[ExplanationSet], class_names: Sequence[str] | None
    ) -> dict[str, np.ndarray]:
        maps = self.by_class.class_maps()
        commonest = sorted(maps, key=lambda target: (-maps[target][0], -maps[target][1].max()))
        titled = {
            f"{class_names[target][:14] if class_names else f'class {target}'} (n={count})": shares
            for target, (count, shares) in maps.items()
            if target in commonest[:MOST_CLASSES_PICTURED]
        }
        figures = {
            "explanations": plotting.plot_sets(sets[:: -(-len(sets) // MOST_SETS_PICTURED)]),
            "class_maps": plotting.plot_class_maps(titled, sets[0].responsibility.ndim),
            "count_histogram": plotting.plot_counts(
                [self.counts[count] for count in range(max(10, *self.counts) + 1)]
            ),
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            return {name: plotting.to_pixels(figure) for name, figure in figures.items()}


def still_passing(
    classifier: Classifier, sets: Mapping[str, ExplanationSet], memory: Memory
) -> list[bool]:
    """For each of the previous run's masks, whether it still gives its class."""
    return classifier.keeps(
        [(each.image, *old) for key, each in sets.items() for old in memory.recall(key)]
    )


def changed_without_hotspot(
    classifier: Classifier, sets: Sequence[ExplanationSet], locations: torch.Tensor
) -> list[bool]:
    """For each image, whether its prediction changes when the hotspot is masked."""
    if not locations.any():
        return []
    trials = [
        (each.image, ~hotspot_region(locations, each.image.shape[1:]), each.target)
        for each in sets
        if each.status is not Status.NOT_PREDICTED
    ]
    return [not kept for kept in classifier.keeps(trials)]


def share(by_rank: Iterable[list[bool]]) -> float:
    outcomes = [outcome for some in by_rank for outcome in some]
    return sum(outcomes) / max(len(outcomes), 1)
