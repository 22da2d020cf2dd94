"""The settings of a REX run."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, get_args

Output = Literal["auto", "logits", "probabilities"]
Floodlights = Literal["shared", "independent"]


@dataclass(frozen=True, kw_only=True)
class REXConfig:
    """Settings of REX. Where a default is None, it is chosen from the input.

    Args:
        max_explanations: The most explanations to return for an image.
        max_overlap: The largest Dice overlap between two explanations. 1 keeps every distinct find.
        superpixel: The atomic superpixel's side in pixels. By default it scales with the image.
        minimal: Drain until no single superpixel can be dropped. This costs passes, and leaves
            shapes that are harder to read.
        contrastive: Also demand that removing an explanation changes the label.
        complete: Be contrastive, and also match the whole image's confidence to within 0.01.
        margin: The lead in logits that the target must keep over every other class.
        reserve: The lead in logits that the search aims for, so that a mask still passes when it
            is moved a little. 0 gives the smallest masks, and is the default with `minimal`.
        baseline: What replaces a removed pixel, if no baselines or removal are given. By default
            explain measures which flat grey leans least to the class, and attribute takes 0.
        confidence_floor: How far the target's probability must rise from the blank image's (0)
            to the whole image's (1). 0 is the paper's top-1 rule. By default it rises as classes
            get fewer.
        iterations: Random partitions to average in the ranking. By default 1 for explain and
            9 for attribute, and the map then also uses all else that was read.
        split_shape: Both parameters of the beta-binomial that places a split. Higher is more even.
        floodlights: Whether floodlights share what they learn and keep clear of each other's
            finds, or run independently from random starts as in the paper.
        output: What the model returns. A single output between 0 and 1 could be either.
        multilabel: Each output is a label of its own, on where its probability is over a half.
        channel_axis: The axis of the inputs that holds the channels. By default it is 1, and a
            shape that suggests another is refused.
        batch_size: The most images in one model call. By default it suits the device.
        max_passes: The most model passes for one image, the whole and the blank image included.
        seed: Seeds the private random generators.
    """

    max_explanations: int = 10
    max_overlap: float = 0.0
    superpixel: int | None = None
    minimal: bool = False
    contrastive: bool = False
    complete: bool = False
    margin: float = 0.0
    reserve: float | None = None
    baseline: float | None = None
    confidence_floor: float | None = None
    iterations: int | None = None
    split_shape: float = 3.0
    floodlights: Floodlights = "shared"
    output: Output = "auto"
    multilabel: bool = False
    channel_axis: int | None = None
    batch_size: int | None = None
    max_passes: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_number("max_explanations", int, 1)
        self._check_number("max_overlap", float, 0, 1)
        self._check_number("superpixel", int, 1)
        self._check_number("margin", float, 0)
        self._check_number("reserve", float, 0)
        self._check_number("baseline", float, -1e30, 1e30)
        self._check_number("confidence_floor", float, 0, 1)
        self._check_number("iterations", int, 1)
        self._check_number("split_shape", float, 0.01)
        self._check_number("channel_axis", int, -4, 4)
        self._check_number("batch_size", int, 1)
        self._check_number("max_passes", int, 2)
        self._check_number("seed", int, 0)
        for switch in ("minimal", "contrastive", "complete", "multilabel"):
            self._check_choice(switch, (False, True))
            object.__setattr__(self, switch, bool(getattr(self, switch)))
        self._check_choice("floodlights", get_args(Floodlights))
        self._check_choice("output", get_args(Output))

    @classmethod
    def paper(cls, **changes: Any) -> "REXConfig":
        """The settings of the paper's section 5.1, with any `changes` on top."""
        paper = cls(
            iterations=20,
            split_shape=1.1,
            floodlights="independent",
            confidence_floor=0,
            reserve=0,
            baseline=0,
        )
        return replace(paper, **changes)

    @property
    def wants_smallest(self) -> bool:
        return self.reserve == 0 or (self.reserve is None and self.minimal)

    def _check_number(self, name: str, kind: type, *bounds: float) -> None:
        if getattr(self, name) is not None or getattr(REXConfig, name) is not None:
            value = checked_number(f"REXConfig.{name}", getattr(self, name), kind, *bounds)
            object.__setattr__(self, name, value)

    def _check_choice(self, name: str, choices: tuple[object, ...]) -> None:
        if getattr(self, name) not in choices:
            raise ValueError(
                f"REXConfig.{name} must be one of {choices}, not {getattr(self, name)!r}."
            )


def checked_config(config: REXConfig | None) -> REXConfig:
    if not isinstance(config, REXConfig | None):
        raise TypeError(f"config must be a REXConfig, not {type(config).__name__}.")
    return config or REXConfig()


def checked_number(name: str, value: Any, kind: type, least: float, most: float = math.inf) -> Any:
    """As a plain `kind`. NumPy's would survive neither JSON nor a load with weights_only."""
    is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most):
        noun = "a whole number" if kind is int else "a number"
        bounds = f"of at least {least}" if most == math.inf else f"from {least:,} to {most:,}"
        raise ValueError(f"{name} must be {noun} {bounds}, not {value!r}.")
    return kind(value)


def checked_count(name: str, value: Any) -> int | None:
    return None if value is None else checked_number(name, value, int, 1)
