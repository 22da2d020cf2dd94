"""A frame: bars, a border, padding, or the corners that a rotation or a lens leaves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...engine import resized
from ..matching import box_of
from ..sample import Batch, Sample
from .cue import Untestable, Words
from .traits import Trait, rings_around, within_range

# By how much a frame's line may differ from its colour: a share of what the content does, since
# compression is noisier beside a larger step, and within bounds. Content differs twice as much.
NOISE_SHARE, FLAT, LEAST_FLAT = 0.2, 0.02, 0.06
# The share of the line beyond a bar that must be content.
FILLED = 0.7
RINGING = 2  # pixels beside a frame that resizing or compression mixes with it
RINGS = (0.3, 0.7, 1.0, 1.3)  # in half sides, from the middle
SYMMETRY = 0.75  # of corners, as an IoU with their half turn


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame(Trait):
    """The trait has a colour, and for each row the shares that are frame on its left and right."""

    kind = "frame"
    words = Words(
        "a frame",
        "Put around other classes",
        "A frame of their own class, if it has any,",
        "Crop it off, or pad and rotate all classes alike.",
    )
    threshold = 0.25

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator[Trait]:
        if sample.measured(list(sample.examples)[:64], _is_on_plain_ground).mean() > 0.5:
            raise Untestable("the objects lie on a plain ground, which no frame can be told from")
        return super().suspects(sample, target)

    @staticmethod
    def measure(images: Tensor) -> Tensor:
        mask = frames_of(images)
        ends = [each[:, 0].float().cumprod(2).mean(2) for each in (mask, mask.flip(3))]
        colour = (images * mask).sum((2, 3)) / mask.sum((2, 3)).clamp(min=1)
        return torch.cat([torch.stack(ends, 1), colour[..., None].expand(-1, -1, mask.shape[2])], 1)

    def features(self, traits: Tensor) -> Tensor:
        widths = traits[:, :2].sum(1).clamp(max=1)
        shares = [widths.mean(1), (widths == 1).float().mean(1), widths.amin(1)]
        # Whether there is one matters more than how wide it is.
        return torch.cat([torch.stack(shares, 1) ** 0.25, traits[:, 2:, 0]], 1)

    def give(self, batch: Batch, traits: Tensor) -> Tensor:
        images, (height, width) = batch.images, batch.images.shape[2:]
        traits = interpolate(traits, height, mode="nearest-exact")[..., None]
        across = (torch.arange(width, device=images.device) + 0.5) / width
        is_frame = (across < traits[:, :1]) | (1 - across < traits[:, 1:2])
        bare = torch.stack(list(map(_unframed, images, frames_of(images)[:, 0])))
        return traits[:, 2:].where(is_frame, bare)


@dataclass(frozen=True, eq=False, kw_only=True)
class Vignette(Frame):
    """A frame with no edge. The trait is the log of each ring's brightness, beside the middle's."""

    words = Frame.words._replace(noun="a vignette", control="The shading of their own class")

    @staticmethod
    def measure(images: Tensor) -> Tensor:
        rings = images.new_tensor(_rings(images.shape[2:]))
        means = torch.einsum("nhw,rhw->nr", images.mean(1), rings) / rings.sum((1, 2))
        logs = (means.clamp(min=0) + FLAT).log()
        return logs[:, 1:] - logs[:, :1]

    def features(self, traits: Tensor) -> Tensor:
        return traits

    def give(self, batch: Batch, traits: Tensor) -> Tensor:
        images, rings = batch.images, traits.new_tensor(_rings(batch.images.shape[2:]))
        gains = torch.einsum("nr,rhw->nhw", traits - self.measure(images), rings[1:]).exp()
        return within_range(images * gains[:, None], images)


@lru_cache(maxsize=1)
def _rings(size: torch.Size) -> np.ndarray:
    return rings_around(RINGS, *(np.linspace(-1, 1, length) for length in size))


def frames_of(images: Tensor) -> Tensor:
    """Which pixels are frame: (N, 1, H, W)."""
    sides = [_bars(x) for y in (images, images.mT) for x in (y, y.flip(2))]
    # An object on a plain ground has flat sides too, but they are short and not all straight.
    is_box = torch.stack([straight | ~rows[:, 0] for rows, straight, _ in sides]).all(0)
    top, bottom, left, right = (rows & (whole | is_box)[:, None] for rows, _, whole in sides)
    flat = (images - images[..., :1, :1]).abs().amax(1) < 2 * FLAT
    rows, columns = top | bottom.flip(1), left | right.flip(1)
    return (rows[:, :, None] | columns[:, None] | _corners(flat))[:, None]


def _is_on_plain_ground(images: Tensor) -> Tensor:
    """Whether most of the edge has one colour, outside any frame."""
    flat = (images - images[..., :1, :1]).abs().amax(1) < FLAT
    flat &= ~frames_of(images)[:, 0]
    edge = torch.cat([flat[:, 0], flat[:, -1], flat[..., 0], flat[..., -1]], 1)
    return (edge.float().mean(1) > 0.5).float()


def _bars(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The flat rows from the top, whether they end at a straight edge, and at a whole one."""
    images = images[..., :: max(images.shape[3] // 32, 1)]
    off = (images - images[:, :, :1].median(3, keepdim=True).values).abs().mean(1)
    flat = (NOISE_SHARE * off.mean((1, 2))).clamp(FLAT, LEAST_FLAT)[:, None]
    rows, content = (off.mean(2) < flat).cumprod(1), off > 2 * flat[..., None]
    depth, (height, width) = rows.sum(1), off.shape[1:]
    beyond = (depth[:, None] + min(RINGING, height // 48)).clamp(max=height - 1)
    filled = content.sum(2).gather(1, beyond)[:, 0] * (2 * depth < height)
    return rows.bool(), filled > FILLED * content.any(1).sum(1), filled > FILLED * width


def _corners(flat: Tensor) -> Tensor:
    """Four of one colour, alike under a half turn, which leave the middle of each edge free."""
    runs = flat.cumprod(2).bool() | flat.flip(2).cumprod(2).bool().flip(2)
    runs &= flat.cumprod(1).bool() | flat.flip(1).cumprod(1).bool().flip(1)
    mask, (height, width) = runs & runs.flip(1, 2), flat.shape[1:]
    is_alike = mask.sum((1, 2)) >= SYMMETRY * (runs | runs.flip(1, 2)).sum((1, 2))
    inset = max(min(height, width) // 32, 1)
    is_open = ~(mask[:, inset, width // 2] | mask[:, height // 2, inset])
    return mask & (is_alike & is_open & mask[:, 1, 1] & mask[:, 1, -2])[:, None, None]


def _unframed(image: Tensor, mask: Tensor) -> Tensor:
    """The largest central part without any frame, at the image's size."""
    if not mask.any() or mask.all():
        return image
    left, top, right, bottom = box_of(~mask)
    for inset in range((min(bottom - top, right - left) - 1) // 4 + 1):
        box = ..., slice(top + inset, bottom - inset), slice(left + inset, right - inset)
        if not mask[box].any():
            break
    return resized(image[box], mask.shape)
