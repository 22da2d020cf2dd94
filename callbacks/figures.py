"""The fourth stage: the figures of one run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import pad
from torchmetrics import Metric

from rex_captum import ExplanationSet, Status, Verification, metrics
from rex_captum.engine import pixels_of
from rex_captum.locations import hotspot_region
from rex_captum.methods import MaskTrial, each_or_error, luck_of

from .inputs.classifier import Classifier, ModelInput
from .state import Memory


class Scalar(NamedTuple):
    worst: float  # logged where it has no value, so that such a run is never the best
    metric: type[Metric] | None = None  # if it is a sum over sets
    is_alarm: bool = False  # then it repeats its last value, so that a failure cannot silence it
    is_optional: bool = False  # then it is logged only from the first run in which it has a value


FIGURES = {
    "count": Scalar(0.0, metrics.ExplanationCount),
    "multi_share": Scalar(0.0, metrics.MultiShare),
    "unexplained": Scalar(1.0, metrics.UnexplainedShare),
    "area": Scalar(1.0, metrics.ExplanationArea),
    "outside": Scalar(1.0, metrics.OutsideShare, is_optional=True),
    "diversity": Scalar(0.0, metrics.ExplanationDiversity),
    "concepts": Scalar(0.0, is_optional=True),
    "passes": Scalar(0.0, metrics.ModelPasses),
    "hotspot": Scalar(1.0, metrics.Hotspot),
    "hotspot_worst_class": Scalar(1.0),
    "hotspot_reliance": Scalar(1.0),
    "luck": Scalar(1.0),
    "shortcut": Scalar(0.0, is_alarm=True, is_optional=True),
    "retained": Scalar(0.0),
    "seconds": Scalar(0.0),
    "failed": Scalar(0.0),
}


def completed(values: Mapping[str, Any], last: Mapping[str, Any]) -> dict[str, float]:
    """Every figure, since monitors need each in every run. An older checkpoint may lack some."""
    alarms = {name: last[name] for name in FIGURES if FIGURES[name].is_alarm and name in last}
    return {
        name: values.get(name, alarms.get(name, figure.worst))
        for name, figure in FIGURES.items()
        if not figure.is_optional or name in values or name in last
    }


class Tally:
    """Sums over sets, of a size that does not grow with their number."""

    def __init__(self) -> None:
        # Tallies are merged by hand, since a process that has failed could not join a sync.
        self.by_class = metrics.WorstClassHotspot(0, sync_on_compute=False)
        self.metrics: dict[str, Any] = {"hotspot_worst_class": self.by_class}
        for name, figure in FIGURES.items():
            if figure.metric is not None:
                self.metrics[name] = figure.metric(sync_on_compute=False)
        self.counts: Counter[int] = Counter()

    @property
    def locations(self) -> Tensor:
        return self.metrics["hotspot"].locations

    def update(self, sets: Sequence[ExplanationSet]) -> None:
        self._make_room(max((each.target + 1 for each in sets), default=0))
        self.counts.update(len(found) if found.is_explained else 0 for found in sets)
        # A whole image lies evenly in all places, which would pass for the best of hotspots.
        explained = [found for found in sets if found.is_explained]
        for name, metric in self.metrics.items():
            metric.update(explained if name.startswith("hotspot") else sets)

    def merge(self, other: "Tally") -> None:
        self._make_room(len(other.by_class.power_sums))
        other._make_room(len(self.by_class.power_sums))
        self.counts += other.counts
        for name, metric in self.metrics.items():
            metric.merge_state(other.metrics[name])

    def _make_room(self, classes: int) -> None:
        """A detector does not say how many classes it has."""
        sums = self.by_class.power_sums
        self.by_class.power_sums = pad(sums, [0, 0, 0, 0, 0, max(classes - len(sums), 0)])

    def figures(self) -> dict[str, float]:
        """Those that have a value."""
        return {name: float(each.compute()) for name, each in self.metrics.items() if each.has_data}


class Outcomes(NamedTuple):
    """Of one process's sets.

    Attributes:
        retained: By image, for each of the previous run's masks, whether it still passes.
        hotspot_reliance: For each image, whether its prediction changes without the hotspot.
        luck: As from `luck_of`.
    """

    retained: list[tuple[str, bool]]
    hotspot_reliance: list[bool]
    luck: list[tuple[int, list[int]]]


def measure(
    classifier: Classifier,
    own: Sequence[tuple[ModelInput, ExplanationSet]],
    donors: Iterable[ExplanationSet],
    memory: Memory,
    locations: Tensor,
) -> Outcomes:
    sets, verify = [each for _, each in own], partial(classifier.verify, [x for x, _ in own])

    def verified(trials: list[MaskTrial]) -> list[tuple[str, Verification]]:
        pairs = zip(trials, each_or_error(verify, trials), strict=True)
        images = [each.origin["image"] for each in sets]
        return [(images[x.owner], y) for x, y in pairs if not isinstance(y, Exception)]

    earlier = []
    for image, (at, each) in {x.origin["image"]: (at, x) for at, x in enumerate(sets)}.items():
        for masks, goal, measured in memory.recall(image, each.masks.shape[1:], each.goal):
            fill = pixels_of(measured, each.image.shape)[None]
            fill = fill.to(each.fill) if each.origin["removal"] == "measured" else each.fill
            earlier.append(MaskTrial(at, each.image, masks, goal, fill))
    without_hotspot = [
        MaskTrial(at, x.image, ~hotspot_region(locations, x.masks.shape[1:])[None], x.goal, x.fill)
        for at, x in enumerate(sets)
        if x.status is not Status.NOT_PREDICTED and locations.any()
    ]
    return Outcomes(
        [(image, passed) for image, each in verified(earlier) for passed in each.passed.tolist()],
        [bool(each.leads < 0) for _, each in verified(without_hotspot)],
        luck_of(sets, [(each.goal, each.image) for each in donors], verify),
    )
