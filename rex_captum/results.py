"""What `REX.explain` and `REX.verify` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from . import storage, targets
from .config import REXConfig
from .search.rule import Status

if TYPE_CHECKING:
    from .drawing.sheets import Figure

WHOLE_IMAGE = 0.9  # a mask that covers more of the image counts as all of it


class Verification(NamedTuple):
    """For one image, an entry for each mask.

    Attributes:
        passed: Whether it meets the rule of `explain`.
        confidences: The target's probability under it.
        leads: The target's lead in logits. It keeps the label alone where this is positive.
    """

    passed: torch.Tensor
    confidences: torch.Tensor
    leads: torch.Tensor


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplanationSet:
    """The explanations of one image. All tensors are on the CPU.

    Attributes:
        masks: Bool, (count, *spatial), smallest first. The model keeps the target under each.
        confidences: The target's probability under each mask, or the model's own score for it.
        responsibility: The saliency landscape, (*spatial), from 0 to 1.
        target: The class explained. For a model with one output, the side: 1 is positive.
        goal: The same as an object of `rex_captum.targets`.
        confidence: The same on the whole image.
        status: Why the set is as it is.
        passes: How many images went through the model.
        config: The settings used.
        image: The model's input, (channels, *spatial).
        fill: What stood in for removed pixels. It broadcasts to (count, channels, *spatial).
        precision: The coarsest floating-point type that the model computed in. Masks that pass
            in one need not pass in another.
        name: What to call the image.
        label: What to call the target.
        true_target: The image's class by its label, if that is known.
        true_label: What to call that.
        mean: With `std`, undoes the image's normalisation in pictures.
        std: See `mean`.
        origin: Whatever JSON tells where the set came from, its removal and ranking included.
        sides: For a mistake, the `Versus` sets of the class that it got and of its true one.
    """

    masks: torch.Tensor
    confidences: torch.Tensor
    responsibility: torch.Tensor
    target: int
    goal: targets.Target = field(default_factory=lambda: targets.Class(0))
    confidence: float
    status: Status
    passes: int
    config: REXConfig
    image: torch.Tensor
    fill: torch.Tensor
    precision: str | None = None
    name: str | None = None
    label: str | None = None
    true_target: int | None = None
    true_label: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    sides: tuple["ExplanationSet", ...] = ()

    def __post_init__(self) -> None:
        if self.goal.index != self.target:
            object.__setattr__(self, "goal", replace(self.goal, index=self.target))

    def __len__(self) -> int:
        return len(self.masks)

    def __repr__(self) -> str:
        return (
            f"ExplanationSet({len(self)} explanations, target={self.target}, "
            f"status={self.status}, passes={self.passes})"
        )

    @property
    def areas(self) -> torch.Tensor:
        """The share of the image that each mask covers."""
        return self.masks.flatten(1).float().mean(1)

    @property
    def is_explained(self) -> bool:
        """A mask of nearly the whole image keeps the target too, but it explains nothing."""
        return len(self) > 0 and float(self.areas.min()) <= WHOLE_IMAGE

    @property
    def outside(self) -> torch.Tensor | None:
        """The share of each mask that lies outside the target's box or region, if it has one."""
        if (inside := self.goal.place(self.masks.shape[1:])) is None:
            return None
        outside = self.masks & ~inside.to(self.masks)
        return outside.flatten(1).sum(1) / self.masks.flatten(1).sum(1)

    @property
    def target_name(self) -> str:
        return self.label or self.goal.name

    @property
    def true_name(self) -> str | None:
        known = self.true_target is not None
        return self.true_label or (f"class {self.true_target}" if known else None)

    @property
    def is_prediction(self) -> bool:
        """Whether the target is a classifier's one answer, which a true label can judge."""
        return isinstance(self.goal, targets.Class | targets.Side)

    @property
    def is_mistake(self) -> bool:
        return self.is_prediction and self.true_target not in (None, self.target)

    @property
    def flat_fill(self) -> float | None:
        """The one value that stood in for every removed pixel, if there is one."""
        return float(self.fill) if self.fill.numel() == 1 else None

    @property
    def class_fill(self) -> float | None:
        """The `flat_fill`, unless this image alone needed it. Others of its class may take it."""
        return None if "fills_tried" in self.origin else self.flat_fill

    def named(
        self, name: str | None, truth: int | None, names: Mapping[int, str], **origin: Any
    ) -> "ExplanationSet":
        """A copy that knows its image's name and true class, and the classes' `names`."""
        truth = None if isinstance(self.goal, targets.Value) else truth
        return replace(
            self,
            name=name,
            label=self.goal.named(names.get),
            true_target=truth,
            true_label=None if truth is None else names.get(truth),
            origin=self.origin | origin,
            sides=self.sides if truth == self.true_target else (),
        )

    def masked_images(self) -> torch.Tensor:
        """What the model saw under each mask: (count, channels, *spatial)."""
        return torch.where(self.masks[:, None], self.image, self.fill)

    def to(self, device: torch.device | str, **options: Any) -> "ExplanationSet":
        """A copy with its tensors on `device`. Lightning moves what a step returns with this."""
        moved = {name: getattr(self, name).to(device, **options) for name in storage.ARRAYS}
        return replace(self, **moved, sides=tuple(x.to(device, **options) for x in self.sides))

    def plot(self, **options: Any) -> "Figure":
        """Draw the set. `rex_captum.plotting.plot_set` has the options."""
        from .plotting import plot_set  # matplotlib is slow to import

        return plot_set(self.to("cpu"), **options)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the set to a path or an fsspec URL, whole or not at all."""
        storage.write_set(path, _to_content(self.to("cpu")))

    @staticmethod
    def load(path: str | PathLike[str]) -> "ExplanationSet":
        """Read a saved set. No code in the file is run."""
        return storage.read_set(path, _from_content)


class Sets(list[ExplanationSet]):
    """A list of sets that can be drawn together."""

    def plot(self, **options: Any) -> "Figure":
        """Draw them on one sheet. `rex_captum.plotting.plot_sets` has the options."""
        from .plotting import plot_sets

        return plot_sets([each.to("cpu") for each in self], **options)


def _to_content(each: ExplanationSet) -> dict[str, Any]:
    sides = list(map(_to_content, each.sides))
    return vars(each) | {"goal": targets.to_plain(each.goal), "sides": sides}


def _from_content(content: dict[str, Any]) -> ExplanationSet:
    content["sides"] = tuple(map(_from_content, content["sides"]))
    content |= {name: torch.from_numpy(content[name]) for name in storage.ARRAYS}
    content |= {"status": Status(content["status"]), "goal": targets.from_plain(content["goal"])}
    return ExplanationSet(**content)
