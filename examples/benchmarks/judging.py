"""Judges masks and maps by asking the model again. docs/benchmarks.md defines the terms."""

from statistics import mean, median

import torch
from skimage.measure import label
from skimage.morphology import convex_hull_image


def zeroed(image, masks):
    return image * masks[:, None]


@torch.no_grad()
def probabilities(model, images):
    return torch.cat([model(some) for some in images.split(8)]).softmax(1)


def count_distinct(masks):
    places = []
    for mask in sorted(masks.numpy(), key=lambda mask: mask.sum()):
        hull = convex_hull_image(mask)
        clashes = (
            (mask & earlier).any()
            or 2 * (earlier & hull).sum() > earlier.sum()
            or 2 * (mask & earlier_hull).sum() > mask.sum()
            for earlier, earlier_hull in places
        )
        if not any(clashes):
            places.append((mask, hull))
    return len(places)


def judge_sizes(found):
    counts = [count_distinct(masks) for masks in found]
    areas = [(100 * masks.flatten(1).float().mean(1)).tolist() for masks in found]
    return {
        "distinct": mean(counts),
        "several %": 100 * mean(count > 1 for count in counts),
        "none": counts.count(0),
        "smallest %": median(min(each, default=100) for each in areas),
        "area %": median([area for each in areas for area in each] or [100]),
    }


def judge_masks(model, images, found):
    kept, confidences = [], []  # for each mask: as it is, then moved each way
    for image, masks in zip(images, found, strict=True):
        predicted = probabilities(model, image[None]).argmax()
        for mask in masks:
            moves = [(0, 0), (0, 2), (0, -2), (2, 0), (-2, 0)]
            variants = torch.stack([mask.roll(move, (0, 1)) for move in moves])
            answers = probabilities(model, zeroed(image, variants))
            kept.append(answers.argmax(1) == predicted)
            confidences.append(answers[0, predicted].item())
    shares = 100 * torch.stack(kept).float().mean(0)
    pieces = [label(mask.numpy(), connectivity=2).max() for masks in found for mask in masks]
    return judge_sizes(found) | {
        "sufficient %": shares[0].item(),
        "one piece %": 100 * pieces.count(1) / len(pieces),
        "survive %": shares[1:].mean().item(),
        "confidence": median(confidences),
    }


def cold_percent(sets):
    pairs = [(each.responsibility, mask) for each in sets for mask in each.masks]
    return 100 * mean(bool(heat[mask].mean() <= heat.mean()) for heat, mask in pairs)


def judge_maps(model, images, maps):
    curves = []
    for image, heat in zip(images, maps, strict=True):
        predicted = probabilities(model, image[None]).argmax()
        place = heat.mean(0).flatten().argsort(descending=True, stable=True).argsort()
        added = (place < torch.linspace(0, len(place), 21)[:, None]).view(21, *heat.shape[1:])
        both = probabilities(model, zeroed(image, torch.cat([added, ~added])))
        curves.append(both[:, predicted].view(2, 21))
    insertion, deletion = torch.trapezoid(torch.stack(curves).mean(0), dx=0.05).tolist()
    return {"insertion": insertion, "deletion": deletion}
