"""How pixels are removed: Covert and Lee's first choice.

A removal is any callable from images (batch, channels, *spatial) and a bool mask of the pixels to
keep (batch, 1, *spatial) to images with the other pixels replaced.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .engine.masking import Fill, Removal
from .engine.tensors import checked_baselines, resized


@dataclass(frozen=True, eq=False)
class Constant(Fill):
    """A number or a baseline image, as Captum's `baselines` gives it."""

    value: float | Tensor = 0.0

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return checked_baselines(self.value, images)


@dataclass(frozen=True)
class Blur(Fill):
    """The image under a Gaussian blur of `sigma` pixels, by default an eighth of its side."""

    sigma: float | None = None

    def __post_init__(self) -> None:
        if self.sigma is not None and not self.sigma > 0:
            raise ValueError(f"Blur needs a positive sigma, not {self.sigma!r}.")

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        spatial = images.shape[2:]
        sigma = self.sigma or math.prod(spatial) ** (1 / len(spatial)) / 8
        # A wide blur loses nothing at a lower resolution, and stays cheap on a long signal.
        coarse = [math.ceil(length / max(sigma / 4, 1)) or 1 for length in spatial]
        blurred = _shrink(images.float(), coarse)
        for length, cells in zip(spatial, coarse, strict=True):
            centres = (torch.arange(cells, device=images.device) + 0.5) * length / cells
            pixels = torch.arange(length, device=images.device) + 0.5
            weights = (-0.5 * ((centres[:, None] - pixels) / sigma) ** 2).softmax(0)
            blurred = blurred.movedim(2, -1) @ weights.float()
        return blurred


@dataclass(frozen=True)
class Noise(Fill):
    """Gaussian noise: one draw, the same for every image and mask."""

    mean: float = 0.0
    std: float = 1.0

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.mean + self.std * torch.randn(1, *images.shape[1:], generator=generator)


@dataclass(frozen=True, eq=False)
class Background(Fill):
    """Each pixel takes its value from an image of a background set, in one draw for all images."""

    images: Tensor = field(repr=False)

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        if self.images.shape[1:] != images.shape[1:] or not len(self.images):
            raise ValueError(
                f"The background set has shape {tuple(self.images.shape)}. It needs at least one "
                f"image of the inputs' shape, {tuple(images.shape[1:])}."
            )
        donors = torch.randint(len(self.images), (1, 1, *images.shape[2:]), generator=generator)
        return self.images.gather(0, donors.expand_as(self.images[:1]).to(self.images.device))


@dataclass(frozen=True)
class Permutation(Fill):
    """Each image takes its values from another of the batch, so results depend on the batch."""

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        if len(images) < 2:
            raise ValueError("Permutation swaps pixels between images. Pass at least two.")
        cycle = torch.randperm(len(images), generator=generator)
        return images[cycle.roll(1)[cycle.argsort()].to(images.device)]


@dataclass(frozen=True)
class Inpaint:
    """Spreads the kept pixels' colours into the gaps. With nothing kept, the image is 0."""

    def __call__(self, images: Tensor, keep: Tensor) -> Tensor:
        weight = keep.float()
        return torch.where(keep, images, _spread(images * weight, weight).to(images.dtype))


def _shrink(images: Tensor, size: Sequence[int]) -> Tensor:
    """Means over windows, like interpolate's mode "area", for which MPS needs sizes that divide."""
    for cells in size:
        images = images.movedim(2, -1)
        length, edges = images.shape[-1], torch.arange(cells + 1, device=images.device)
        starts, stops = edges[:-1, None] * length // cells, -(-edges[1:, None] * length // cells)
        window = starts + torch.arange(-(-length // cells) + 1, device=images.device)
        inside = images[..., window.clamp(max=length - 1)] * (window < stops)
        images = inside.sum(-1) / (stops - starts)[:, 0]
    return images


def _spread(weighted: Tensor, weight: Tensor) -> Tensor:
    """Where a level of the pyramid knows too little, the next coarser one fills in."""
    spatial = weight.shape[2:]
    if max(spatial) == 1:
        return weighted / weight.clamp(min=1e-12)
    half = [-(-length // 2) for length in spatial]
    coarse = _spread(*(_shrink(each, half) for each in (weighted, weight)))
    trust = (4 * weight).clamp(max=1)
    own = weighted / weight.clamp(min=1e-12)
    return torch.lerp(resized(coarse, spatial), own, trust.to(own.dtype))


BY_NAME: dict[str, Removal] = {"blur": Blur(), "inpaint": Inpaint(), "noise": Noise()}


def checked_removal(removal: Removal | str | None) -> Removal | None:
    if isinstance(removal, str) and removal in BY_NAME:
        return BY_NAME[removal]
    if removal is None or (callable(removal) and not isinstance(removal, type)):
        return removal
    raise ValueError(
        f"removal must be one of {list(BY_NAME)}, an instance such as removal.Blur(), or a "
        f"function of (images, keep), not {removal!r}."
    )
