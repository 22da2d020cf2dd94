"""Figures over many explanation sets, as torchmetrics classes. With no data, each gives 0."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from .locations import BINS, diversity, location_map
from .results import ExplanationSet


class SetMetric(Metric):
    """A metric whose `update` takes the result of `REX.explain`."""

    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0

    @property
    def has_data(self) -> bool:
        """Whether this process has seen anything from which to compute a value."""
        raise NotImplementedError

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot one value or a series, by default the current value. Returns figure and axes."""
        return self._plot(val, ax)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        """Follows its module to a device, but not to a half precision, in which sums stall."""
        return super()._apply(lambda state: state.to(fn(state).device), *args, **kwargs)


class _Mean(SetMetric):
    """The mean of the values that each set contributes."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # MetricCollection merges metrics whose states look alike, so each has a name of its own.
        self.state = f"sums_of_{type(self).__name__}"
        self.add_state(self.state, _zeros(2), dist_reduce_fx="sum")

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        raise NotImplementedError

    def update(self, sets: Iterable[ExplanationSet]) -> None:
        values = [value for each in _checked(sets) for value in self.values(each)]
        state = getattr(self, self.state)
        setattr(self, self.state, state + state.new_tensor([sum(values), len(values)]))

    @property
    def has_data(self) -> bool:
        return bool(getattr(self, self.state)[1])

    def compute(self) -> Tensor:
        total, count = getattr(self, self.state)
        return total / count.clamp(min=1)


class ExplanationCount(_Mean):
    """Explanations per image. The whole image is none."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [len(explanations) if explanations.is_explained else 0]


class MultiShare(_Mean):
    """The share of images with more than one explanation."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [len(explanations) > 1]


class UnexplainedShare(_Mean):
    """The share of images with no explanation, or none but nearly the whole image."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [not explanations.is_explained]


class ExplanationArea(_Mean):
    """The mean share of the image that an explanation covers."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return explanations.areas.tolist()


class OutsideShare(_Mean):
    """The mean share of an explanation that lies outside its target's box or region."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [] if explanations.outside is None else explanations.outside.tolist()


class ExplanationDiversity(_Mean):
    """The mean `diversity` of the images that have an explanation."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [diversity(explanations.masks)] if len(explanations) else []


class ModelPasses(_Mean):
    """Model passes per image."""

    def values(self, explanations: ExplanationSet) -> Sequence[float]:
        return [explanations.passes]


class Hotspot(SetMetric):
    """The peak of the mean `location_map`: 1 if all lean on one place, 1/64 if spread evenly."""

    locations: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("locations", _zeros(BINS), dist_reduce_fx="sum")

    def update(self, sets: Iterable[ExplanationSet]) -> None:
        for each in filter(len, _checked(sets)):
            self.locations = self.locations + location_map(each.masks).to(self.device)

    @property
    def has_data(self) -> bool:
        return bool(self.locations.any())

    def compute(self) -> Tensor:
        return self.locations.max() / self.locations.sum().clamp(min=0.5)


class WorstClassHotspot(SetMetric):
    """The highest hotspot of any one predicted class, corrected for how few images it has.

    A bin's mean share is estimated from products over triples of different images. That meets
    the plain mean for many images, but one or two in a place count for nothing.
    """

    power_sums: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("power_sums", _zeros(num_classes, 3, BINS), dist_reduce_fx="sum")

    def update(self, sets: Iterable[ExplanationSet]) -> None:
        sums = self.power_sums.clone()  # one made in inference mode cannot be updated in place
        for each in filter(len, _checked(sets)):
            if each.target >= len(self.power_sums):
                raise ValueError(
                    f"A set explains class {each.target}, but num_classes is "
                    f"{len(self.power_sums)}. Give the model's number of classes."
                )
            shares = location_map(each.masks).to(self.device)
            sums[each.target] += torch.stack([shares, shares**2, shares**3])
        self.power_sums = sums

    @property
    def has_data(self) -> bool:
        return any(images >= 3 for images, _ in self.class_maps().values())

    def compute(self) -> Tensor:
        first, second, third = self.power_sums.unbind(1)
        images = first.sum(1, keepdim=True).round()
        products = first**3 - 3 * first * second + 2 * third
        triples = images * (images - 1) * (images - 2)
        return torch.where(triples > 0, products / triples, 0).max().clamp(0, 1) ** (1 / 3)

    def class_maps(self) -> dict[int, tuple[int, Tensor]]:
        """For each class with an explanation: its number of images, and their mean map."""
        sums = self.power_sums[:, 0].cpu()
        counts = enumerate(sums.sum(1).round().int().tolist())
        return {target: (count, sums[target] / count) for target, count in counts if count}


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32)


def _checked(sets: Iterable[ExplanationSet]) -> Iterable[ExplanationSet]:
    return [sets] if isinstance(sets, ExplanationSet) else sets
