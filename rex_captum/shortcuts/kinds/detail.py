"""Detail: blur, noise and compression."""

import io
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from ...normalisation import in_eight_bits
from ..sample import Batch
from .cue import Words
from .traits import Trait, rings_around, within_range

# The middles of the bands, in cycles a pixel. The first is the one that the others are beside.
BANDS = (0.04, 0.08, 0.16, 0.28, 0.45)
MOST_GAIN = 4.0
FAINTEST = 0.002  # an amplitude that 8 bits cannot hold
QUIETEST = 0.1  # the share of an image in which its noise is measured
JPEG_QUALITIES, BLOCK = (50, 30, 20, 12, 7), 8
BLOCKIER = 0.2  # by how much a donor's blocks must stand out more, for compression to be tried


@dataclass(frozen=True, eq=False, kw_only=True)
class Detail(Trait):
    """The trait has the logs of each band's amplitude, the noise, and the steps between blocks."""

    kind = "detail"
    threshold = 0.25

    @property
    def words(self) -> Words:
        usual = self.controls.median(0).values
        *bands, noise, blocks = (self.donors.median(0).values - usual).tolist()
        noun = "blur" if sum(bands) < 0 else "noise" if noise > 1 else "fine detail"
        noun = "compression" if blocks > BLOCKIER else noun
        advice = "Resize and compress all classes alike, or train with random blur and noise."
        return Words(noun, "Given to other classes", "The detail of their own class", advice)

    @staticmethod
    def measure(images: Tensor) -> Tensor:
        return torch.cat([_bands(images), _noise(images).log(), _blocks(images)], 1)

    def give(self, batch: Batch, traits: Tensor) -> Tensor:
        images, (bands, noise, blocks) = batch.images, traits.split([len(BANDS) - 1, 1, 1], 1)
        noisy = _with_noise(images, noise.exp())
        gains = pad(bands - _bands(noisy), [1, 0]).exp().clamp(max=MOST_GAIN)
        margin = min(images.shape[2:]) // 8
        mirrored = pad(noisy, [margin] * 4, mode="reflect")  # so that no edge wraps around
        weights = gains.new_tensor(_band_weights(mirrored.shape[2:]))
        gain = torch.einsum("nb,bhw->nhw", gains, weights)[:, None]
        changed = torch.fft.irfft2(gain * torch.fft.rfft2(mirrored), mirrored.shape[2:])
        changed = pad(changed, [-margin] * 4)
        changed = within_range(_with_noise(changed, noise.exp()), images)
        for row in (blocks > _blocks(changed) + BLOCKIER).nonzero()[:, 0].tolist():
            tried = torch.stack([_compressed(changed[row], each) for each in JPEG_QUALITIES])
            changed[row] = tried[(_blocks(tried) - blocks[row]).abs().argmin()]
        return changed


def _with_noise(images: Tensor, level: Tensor) -> Tensor:
    lacking = (level.square() - _noise(images).square()).clamp(min=0).sqrt()
    return images + lacking[..., None, None] * images.new_tensor(_grain(images.shape[1:]))


@lru_cache(maxsize=4)
def _band_weights(size: torch.Size) -> np.ndarray:
    return rings_around(BANDS, np.fft.fftfreq(size[0]), np.fft.rfftfreq(size[1]))


@lru_cache(maxsize=1)
def _grain(shape: torch.Size) -> np.ndarray:
    """The same for every image, so that neither batches nor processes matter."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).numpy()


def _bands(images: Tensor) -> Tensor:
    grey, (height, width) = images.mean(1), images.shape[2:]
    window = (torch.hann_window(height)[:, None] * torch.hann_window(width)).sqrt().to(grey)
    windowed = window * (grey - grey.mean((1, 2), keepdim=True))
    power = torch.fft.rfft2(windowed, norm="ortho").abs().square()
    weights = grey.new_tensor(_band_weights(grey.shape[1:])).square()
    weights[0, :2, :2] = weights[0, -1, :2] = 0  # which hold the lighting
    means = torch.einsum("nhw,bhw->nb", power, weights) / weights.sum((1, 2)).clamp(min=1e-6)
    logs = (means + FAINTEST**2).log() / 2
    return logs[:, 1:] - logs[:, :1]


def _noise(images: Tensor) -> Tensor:
    """Its standard deviation, from the quietest places, by a filter that passes no line or edge."""
    fine = images.diff(2, 2).diff(2, 3).square().mean(1, keepdim=True) / 36
    local = avg_pool2d(fine, BLOCK, ceil_mode=True).flatten(1)
    # Where pixels are clipped or padded, there is none to see.
    quiet = local.where(local > 0, torch.nan).nanquantile(QUIETEST, 1, keepdim=True)
    return quiet.nan_to_num().sqrt() + FAINTEST


def _blocks(images: Tensor) -> Tensor:
    """How much larger the small steps between JPEG's blocks are than those within them."""
    grey, ratios = images.mean(1), []
    for steps in (grey.diff(dim=2), grey.mT.diff(dim=2)):
        steps = steps.abs().clamp(max=0.03)
        between = steps[..., BLOCK - 1 :: BLOCK]
        ratios.append((between.mean((1, 2)) + 1e-3) / (steps.mean((1, 2)) + 1e-3))
    return torch.stack(ratios, 1).log().nan_to_num().mean(1, keepdim=True)


def _compressed(image: Tensor, quality: int) -> Tensor:
    levels = in_eight_bits(image).cpu().numpy()
    planes = []
    for plane in [levels.transpose(1, 2, 0)] if len(levels) == 3 else levels:
        Image.fromarray(plane).save(file := io.BytesIO(), "JPEG", quality=quality)
        planes.append(np.array(Image.open(file)))
    return torch.from_numpy(np.dstack(planes)).permute(2, 0, 1).to(image) / 255
