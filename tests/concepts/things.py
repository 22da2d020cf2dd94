"""Images with coloured squares, and a model for which any of a class's colours is enough."""

import torch
from models import noise
from torch.nn.functional import avg_pool2d
from torch.utils.data import TensorDataset

RED, GREEN, BLUE = torch.eye(3)[..., None, None]
NAMES = ["nothing", "red or green", "blue"]


def by_colour(images):
    purity = avg_pool2d(2 * images - images.sum(1, keepdim=True), 5, 1).amax((2, 3))
    scores = [torch.full_like(purity[:, 0], 0.5), purity[:, :2].amax(1), purity[:, 2]]
    return 20 * torch.stack(scores, 1)


def squares(count=48, side=48, seed=0):
    """Every third is blue. The rest have red, and half of those green too. Gives each's masks."""
    generator = torch.Generator().manual_seed(seed)
    images = 0.5 + 0.03 * noise(count, side, side, seed=seed).clamp(-3, 3)
    places, size = torch.zeros(count, 3, side, side, dtype=torch.bool), side // 4
    for row, image in enumerate(images):
        for channel in [[2], [0], [0, 1]][row % 3]:
            top = int(torch.randint(side - size, (), generator=generator))
            left = side // 16 + (channel == 1) * 5 * side // 8
            places[row, channel, top : top + size, left : left + size] = True
            image[:, top : top + size, left : left + size] = (RED, GREEN, BLUE)[channel]
    return images, torch.where(torch.arange(count) % 3 == 0, 2, 1), places


def labelled(count=48, **options):
    return TensorDataset(*squares(count, **options)[:2])


def colours_of(concept, places):
    """The channel of the square that each member lies on."""
    return {int((places[index] & mask).sum((1, 2)).argmax()) for index, mask in concept.members}
