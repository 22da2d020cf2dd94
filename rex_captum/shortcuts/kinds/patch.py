"""A patch: a small picture that recurs almost exactly in one class, as a petal does not."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ...engine import resized
from ...loading.datasets import fingerprints
from ...removal import Inpaint
from ..layers import cut_out
from ..matching import SCALES, Match, Scanner, blurred, connected, detail, shrinkage
from ..sample import Batch, Sample
from .cue import Corners, Cue, Exhibit, Words, split
from .thing import Thing, controls_in

SIDE_SHARE, LEAST_SIDE = 1 / 8, 7  # of a window
WINDOWS_AT_ONCE, MOST_WINDOWS = 3, 12  # of an image
# How many images of the class, and of others, each stage compares.
SCREENING, GROWING, SETTLING = (16, 12), (32, 20), (48, 48)
SUSPECTS_GROWN = 2
# The fifth best match in the class must beat nearly all in other classes by this.
LEAST_GAP = 0.22
FEWEST_CARRIERS = 5
EXACT = 0.9  # a match so good is a recurrence, also where other classes have it
NEARLY_EXACT = 0.85
MOST_ALIGNED = 24
# The patch is what aligned carriers agree on, up to this share of the side from the suspect.
REACH = 0.35
AGREEMENT = 0.4
FAINT = 0.08
# What recurs over more of the image is a duplicate or a centred object.
LARGEST_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Patch(Cue):
    """It may be anywhere, and within a quarter of one size.

    Attributes:
        pixels: The median of its carriers, once they are aligned.
        elsewhere: The same of other places in those images, which is the control.
        template: Its fine detail, which a carrier matches with a score of `level` or more.
        corners: The left and top of places where it was seen.
        layers: With the controls, as a `Thing` has them. The remedy uses those.
        pastes_layers: So does a trial, in place of the `pixels`.
    """

    pixels: Tensor
    elsewhere: Tensor
    template: Tensor
    level: float
    corners: Tensor
    is_exact: bool = True
    layers: Tensor | None = None
    controls: Tensor | None = None
    control_classes: Tensor | None = None
    pastes_layers: bool = False
    kind = "patch"
    words = Words(
        "a recurring patch",
        "Pasted onto other classes",
        "Another piece of that size",
        "Crop it out, paint it over, or drop those files.",
    )

    @property
    def threshold(self) -> float:  # type: ignore[override]
        """What recurs only roughly may be the class's own object, photographed again."""
        return 0.15 if self.is_exact else 0.35

    @classmethod
    def suspects(cls, sample: Sample, target: int) -> Iterator["Patch"]:
        """Each image's busiest windows are tried, and the next ones too as long as any recur."""
        own, others = sample.given(target), sample.others(target)
        shared = detail(sample.stack(others[: SCREENING[1]])).median(0).values
        windows = sample.map(own[: SCREENING[0]], lambda batch: _busiest(batch.images, shared))
        known: list[dict[int, Match]] = []
        for start in range(0, MOST_WINDOWS, WINDOWS_AT_ONCE):
            templates = [x for some in windows for x in some[start : start + WINDOWS_AT_ONCE]]
            screened = _matches(sample, target, templates, SCREENING, (1.0,))
            # Each matches its own image, so the third best match is the second elsewhere.
            best = sorted(zip(screened, templates, strict=True), key=lambda x: -x[0].gap(3))
            new = (
                template
                for each, template in best
                if each.gap(3) >= LEAST_GAP / 2
                and not any(_is_same(each.best(3), carriers) for carriers in known)
            )
            recurs = any(each.levels(3)[1] >= EXACT for each in screened)
            for _, template in zip(range(SUSPECTS_GROWN), new, strict=False):
                (matches,) = _matches(sample, target, [template], GROWING, SCALES[::2])
                grown = _grown(sample, target, matches) if matches.gap() >= LEAST_GAP / 2 else None
                if grown and not any(_is_same(grown[1], carriers) for carriers in known):
                    recurs = True
                    known.append(grown[1])
                    yield grown[0]
            if not recurs:
                return

    def spot(self, images: Tensor) -> Sequence[Corners | None]:
        height, width = images.shape[2:]
        return [
            (max(x, 0), max(y, 0), min(r, width), min(b, height)) if score >= self.level else None
            for ((score, (x, y, r, b)),) in Scanner(images).best([self.template])
        ]

    def add(self, batch: Batch) -> Tensor:
        thing = self._as_thing() if self.pastes_layers else None
        return thing.add(batch) if thing else self._pasted(batch, self.pixels)

    def control(self, batch: Batch) -> Tensor:
        thing = self._as_thing() if self.pastes_layers else None
        return thing.control(batch) if thing else self._pasted(batch, self.elsewhere)

    def remove(self, batch: Batch) -> Tensor:
        return _painted_over(batch.images, self.spot(batch.images))

    def once_confirmed(self, sample: Sample, target: int) -> "Patch":
        """With its carriers' own pixels, whose variety their median lacks."""
        if self.layers is not None:
            return self
        keys = sample.given(target)[: SETTLING[0]]
        masks = sample.stack(keys, lambda batch: self.cover(batch.images, batch.looks))
        rows = masks.flatten(1).any(1)
        layers = cut_out(sample.stack(keys)[rows], masks[rows]) if rows.any() else None
        return (
            self if layers is None else replace(self, layers=layers, **controls_in(sample, target))
        )

    def for_training(self, sample: Sample) -> Cue:
        return self if (thing := self._as_thing()) is None else thing.for_training(sample)

    def for_retest(self) -> "Patch":
        if self.layers is None:
            return self
        return replace(self, layers=split(self.layers)[1], pastes_layers=True)

    def _as_thing(self) -> Thing | None:
        if self.layers is None or self.controls is None or self.control_classes is None:
            return None
        return Thing(
            layers=self.layers, controls=self.controls, control_classes=self.control_classes
        )

    def moved_to(self, sample: Sample, size: Sequence[int]) -> "Patch":
        zoom = torch.tensor(new := sample.shape[1:]) / torch.tensor(size)
        size = (torch.tensor(self.pixels.shape[1:]) * zoom).tolist()
        return replace(
            self,
            pixels=resized(self.pixels, size),
            elsewhere=resized(self.elsewhere, size),
            template=resized(self.template, [length / shrinkage(new) for length in size]),
            corners=(self.corners * zoom.flip(0)).long(),
        )

    def exhibits(self, sample: Sample, target: int, carriers: Sequence[int]) -> list[Exhibit]:
        return [Exhibit("The patch", self.pixels[None], [""])]

    def _boxes(self, batch: Batch) -> Iterator[Corners]:
        """Where it is added."""
        extent = batch.images.shape[2:]
        height, width = map(min, self.pixels.shape[1:], extent)
        for draw in batch.draws:
            left, top = self.corners[draw % len(self.corners)].tolist()
            left, top = min(max(left, 0), extent[1] - width), min(max(top, 0), extent[0] - height)
            yield left, top, left + width, top + height

    def _pasted(self, batch: Batch, pixels: Tensor) -> Tensor:
        images = batch.images.clone()
        for image, (left, top, right, bottom) in zip(images, self._boxes(batch), strict=True):
            image[:, top:bottom, left:right] = pixels[:, : bottom - top, : right - left]
        return images


def _painted_over(images: Tensor, boxes: Iterable[Corners | None]) -> Tensor:
    """From their near surroundings, which is several times faster than from all the image."""
    images = images.clone()
    for image, box in zip(images, boxes, strict=True):
        if box is not None:
            keep = torch.ones_like(image[:1], dtype=torch.bool)
            keep[_around(box, 1)] = False
            near = _around(box, 6)
            image[near] = Inpaint()(image[near][None], keep[near][None])[0]
    return images


def _around(box: Corners, reach: int) -> tuple[slice, ...]:
    left, top, right, bottom = box
    rows = slice(max(top - reach, 0), bottom + reach)
    return slice(None), rows, slice(max(left - reach, 0), right + reach)


class _Matches(NamedTuple):
    """How well a template matches in its class and in others."""

    own: dict[int, Match]
    others: dict[int, Match]

    def levels(self, rank: int = FEWEST_CARRIERS) -> tuple[float, float]:
        """What chance gives, and what the class's carriers reach."""
        own = sorted((each.score for each in self.own.values()), reverse=True)
        chance = np.quantile([each.score for each in self.others.values()], 0.9)
        return float(chance), own[min(rank, len(own)) - 1]

    def best(self, count: int) -> dict[int, Match]:
        return dict(sorted(self.own.items(), key=lambda pair: pair[1])[-count:])

    def gap(self, rank: int = FEWEST_CARRIERS) -> float:
        chance, reached = self.levels(rank)
        return reached - chance

    def threshold(self) -> float:
        """In the widest space between scores, from chance up."""
        chance, reached = self.levels()
        # Other classes may have carriers too, so their best counts only up to a point.
        chance = min(max(each.score for each in self.others.values()), (chance + reached) / 2)
        scores = [each.score for each in (*self.own.values(), *self.others.values())]
        ordered = np.sort([chance, *(x for x in scores if chance < x < reached), reached])
        widest = np.diff(ordered).argmax()
        return float(ordered[widest : widest + 2].mean())

    def stand_apart(self) -> bool:
        """An image has a patch or lacks it. A part of the class's own object comes by degrees."""
        scores = np.array([each.score for each in (*self.own.values(), *self.others.values())])
        are_carriers = scores >= self.threshold()
        return np.median(scores[are_carriers]) - scores[~are_carriers].max(initial=0) >= LEAST_GAP

    def carriers(self) -> dict[int, Match]:
        least = self.threshold()
        return {key: each for key, each in self.own.items() if each.score >= least}


def _busiest(images: Tensor, shared: Tensor) -> list[list[Tensor]]:
    """Each image's windows of detail, busiest first. What all images have does not count."""
    fines = detail(images)
    size, own = fines.shape[2:], fines - shared.to(fines)
    side = min(max(round(SIDE_SHARE * max(size)), LEAST_SIDE), *size)

    def around(centre: int, side: int) -> tuple[slice, ...]:
        middles = zip(divmod(centre, size[1]), size, strict=True)
        starts = [max(min(at - side // 2, end - side), 0) for at, end in middles]
        return tuple(slice(start, start + side) for start in starts)

    busy, colourful = (
        blurred(each.square().sum(1, keepdim=True), side // 2 | 1)
        for each in (own, own - own.mean(1, keepdim=True))
    )
    # Photos have little detail in colour alone, so a faint logo stands out there.
    energies = torch.cat([busy, colourful + 1e-3 * busy], 1).cpu()
    windows: list[list[Tensor]] = []
    for fine, energy in zip(fines.cpu(), energies, strict=True):
        windows.append([])
        for at in range(MOST_WINDOWS):
            centre = int(energy[at % WINDOWS_AT_ONCE % 2].argmax())
            windows[-1].append(fine[(..., *around(centre, side))].clone())
            energy[(..., *around(centre, 2 * side))] = 0
    return windows


def _matches(
    sample: Sample,
    target: int,
    templates: Sequence[Tensor],
    counts: tuple[int, int],
    scales: Sequence[float],
) -> list[_Matches]:
    own, others = sample.given(target)[: counts[0]], sample.others(target)[: counts[1]]
    names = [(fingerprints(each[None])[0], each.shape, scales) for each in templates]
    by_name = dict(zip(names, templates, strict=True))

    def match(batch: Batch, some: list[Any]) -> list[list[Match]]:
        return Scanner(batch.images).best([by_name[name] for name in some], scales)

    # Larger batches than usual, since each one transforms the templates again.
    found = sample.remembered(own + others, names, match, 2 * sample.source.batch_pixels)
    by_key = [dict(zip(own + others, each, strict=True)) for each in found]
    return [_Matches({x: each[x] for x in own}, {x: each[x] for x in others}) for each in by_key]


def _grown(sample: Sample, target: int, matches: _Matches) -> tuple[Patch, dict[int, Match]] | None:
    """A window holds only part of a caption. The whole is what its carriers agree on."""
    channels, *extent = sample.shape
    for counts in (GROWING, SETTLING):  # the second time, they are aligned by the whole
        carriers = dict(list(matches.carriers().items())[:MOST_ALIGNED])
        size = np.median([(b - y, r - x) for _, (x, y, r, b) in carriers.values()], 0).round()
        reach = int(REACH * max(extent))
        views = _aligned(sample, carriers, size, reach)
        # Where other images agree as well, as on a frame that all have, it is not the patch.
        others = dict(zip(sample.others(target), carriers.values(), strict=False))
        shared = _agreement(_aligned(sample, others, size, reach)[:, channels:]) > 0
        if (box := _extent(_agreement(views[:, channels:]) * ~shared, reach)) is None:
            return None
        pixels, template = views[(..., *box)].nanmedian(0).values.nan_to_num().split(channels)
        if template[0].numel() > LARGEST_SHARE * extent[0] * extent[1]:
            return None
        template = resized(template, [x / shrinkage(extent) for x in template.shape[1:]])
        (matches,) = _matches(sample, target, [template], counts, SCALES)
        if matches.gap() < LEAST_GAP:
            return None
    carriers = matches.carriers()
    if not matches.stand_apart():
        return None
    corners = torch.tensor([each.box[:2] for each in carriers.values()])
    elsewhere = _elsewhere(sample, carriers, pixels.shape[1:])
    is_exact = matches.levels()[1] >= NEARLY_EXACT
    return Patch(pixels, elsewhere, template, matches.threshold(), corners, is_exact), carriers


def _aligned(sample: Sample, carriers: dict[int, Match], size: np.ndarray, reach: int) -> Tensor:
    """Each carrier around its match, at one scale: its pixels, then its detail. NaN is outside."""
    height, width = (int(each) + 2 * reach for each in size)

    def cut(batch: Batch) -> Tensor:
        images, keys = batch.images, batch.keys
        left, top, right, bottom = images.new_tensor([carriers[key].box for key in keys]).T
        full_height, full_width = images.shape[2:]
        moves = images.new_zeros(len(keys), 2, 3)
        moves[:, 0, 0] = (right - left) / size[1] * width / full_width
        moves[:, 1, 1] = (bottom - top) / size[0] * height / full_height
        moves[:, 0, 2] = (left + right) / full_width - 1
        moves[:, 1, 2] = (top + bottom) / full_height - 1
        grid = affine_grid(moves, [len(keys), 1, height, width], align_corners=False)
        layers = [grid_sample(x, grid, align_corners=False) for x in (images, detail(images))]
        inside = grid_sample(torch.ones_like(images[:, :1]), grid, align_corners=False) > 0.99
        return torch.cat(layers, 1).where(inside, torch.nan)

    return sample.stack(list(carriers), cut)


def _agreement(fine: Tensor) -> Tensor:
    """The energy of the detail that the views share, where they share more than chance gives."""
    counts = fine[:, 0].isfinite().sum(0).clamp(min=2)
    shared = blurred(fine.nanmean(0).nan_to_num().square().sum(0)[None, None], 3)[0, 0]
    total = blurred(fine.square().nanmean(0).nan_to_num().sum(0)[None, None], 3)[0, 0]
    share = (shared / total - 1 / counts) / (1 - 1 / counts)
    return shared * ((share > AGREEMENT) & (counts >= max(len(fine) // 2, FEWEST_CARRIERS - 1)))


def _extent(agreement: Tensor, reach: int) -> tuple[slice, slice] | None:
    """The box around all that is agreed on, outwards from the middle."""
    middle = torch.zeros_like(agreement)
    middle[reach:-reach, reach:-reach] = agreement[reach:-reach, reach:-reach]
    least = FAINT * middle.max()
    return connected(middle > least, agreement > least, 3) if least > 0 else None


def _elsewhere(sample: Sample, carriers: dict[int, Match], size: Sequence[int]) -> Tensor:
    """The median of places of the patch's size in its carriers, away from it."""

    def cut(batch: Batch) -> Iterator[Tensor]:
        for image, key, draw in zip(batch.images.cpu(), batch.keys, batch.draws, strict=True):
            left, top, *_ = carriers[key].box
            rng, (height, width) = random.Random(draw), image.shape[1:]
            down = top + rng.randint(size[0], max(height - size[0], size[0]))
            across = left + rng.randint(size[1], max(width - size[1], size[1]))
            yield image.roll((-down, -across), (1, 2))[:, : size[0], : size[1]].clone()

    return torch.stack(sample.map(list(carriers), cut)).median(0).values


def _is_same(first: dict[int, Match], second: dict[int, Match]) -> bool:
    """Whether most of the first matches touch those of the second."""
    pairs = [(each.box, second[key].box) for key, each in first.items() if key in second]
    touching = [a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for a, b in pairs]
    return 2 * sum(touching) > len(first)
