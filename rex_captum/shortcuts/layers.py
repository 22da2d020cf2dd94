"""Cuts things out of images, pastes them, and paints them out.

A layer is (C + 1, H, W) in 8 bits: a thing's pixels where it lay, and last their opacity.
"""

import torch
from torch import Tensor

from ..engine import resized
from ..normalisation import in_eight_bits
from ..removal import Inpaint
from .matching import blurred

MARGIN = 3 / 128  # of the side, by which a mask is widened


def cut_out(images: Tensor, masks: Tensor) -> Tensor:
    """Their edges are soft, and lie just outside the masks."""
    side = 2 * max(round(MARGIN * max(masks.shape[1:]) / 2), 1) + 1
    opacity = blurred((blurred(masks[:, None].float(), side) > 0).float(), side)
    return in_eight_bits(torch.cat([images * (opacity > 0), opacity], 1))


def fitted_to(images: Tensor, layers: Tensor) -> Tensor:
    """Anything in 8 bits, from 0 to 1, in the images' size and on their device."""
    return resized(layers.to(images) / 255, images.shape[2:])


def pasted(images: Tensor, layers: Tensor) -> Tensor:
    layers = fitted_to(images, layers)
    return images.lerp(layers[:, :-1], layers[:, -1:])


def painted_out(images: Tensor, masks: Tensor) -> Tensor:
    side = 2 * max(round(MARGIN * max(masks.shape[1:])), 1) + 1
    return Inpaint()(images, blurred(masks[:, None].to(images), side) == 0)
