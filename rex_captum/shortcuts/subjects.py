"""Which pixels are an image's subject: the user's masks or boxes, or else what DINOv2 finds."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import convert_bounding_box_format
from torchvision.tv_tensors import BoundingBoxes, BoundingBoxFormat

from ..concepts import Looks
from ..loading.datasets import fingerprints
from .segmenting import subject_masks

MOST_REMEMBERED = 2048
GIVE_SUBJECTS = "Give masks or boxes as subjects"
_FORMS = "subjects must be masks (N, H, W), boxes (N, 4), a function that gives either, or False."


class Subjects:
    """A source of masks, which finds each image's once. This one has none.

    Attributes:
        least_share: The share of images that must have one, for any to be trusted.
        is_strict: A mask that is in doubt counts as none.
        looks: DINOv2's features, which serve concepts too.
    """

    least_share, is_strict = 0.0, True

    def __init__(self, given: Any = None, uses_dino: bool = True) -> None:
        self._given, self.looks = given, Looks(uses_dino)
        self._known: dict[tuple[str, int | None], Tensor | None] = {}

    def obstacle(self, shape: Sequence[int]) -> str | None:
        """Why images of this shape have none, and what to do about that."""
        return "subjects are switched off" if self._given is None else None

    def masks(self, inputs: Tensor, pixels: Tensor, rows: list[int | None]) -> list[Tensor | None]:
        """For images as the model takes them, the same from 0 to 1, and their dataset's rows."""
        ids = list(zip(fingerprints(inputs), rows, strict=True))
        if new := [at for at, each in enumerate(ids) if each not in self._known]:
            found = self._find(inputs[new], pixels[new], [rows[at] for at in new])
            if len(found) != len(new):
                raise ValueError(f"subjects gave {len(found)} masks or boxes, not {len(new)}.")
            for at, each in zip(new, found, strict=True):
                self._known[ids[at]] = _as_mask(each, pixels.shape[2:])
        masks = [self._known[each] for each in ids]
        for oldest in list(self._known)[:-MOST_REMEMBERED]:
            del self._known[oldest]
        return masks

    def forget(self) -> None:
        """Before it is copied to a loader's workers."""
        self._known.clear()
        self.looks.forget()

    @torch.no_grad()
    def _find(self, inputs: Tensor, pixels: Tensor, rows: list[int | None]) -> Sequence[Any]:
        return _in_corners(self._given(inputs))


class SubjectsByRow(Subjects):
    def __init__(self, of_row: Callable[[int], Any], count: int) -> None:
        super().__init__(of_row)
        self._count = count

    def check_count(self, *rows: int) -> None:
        """Given the length of each dataset."""
        if rows != (self._count,):
            raise ValueError(
                f"subjects has {self._count} masks or boxes, and the data has {sum(rows)} "
                "images. Give one for each, in the order of one dataset, or give a function."
            )

    def _find(self, inputs: Tensor, pixels: Tensor, rows: list[int | None]) -> Sequence[Any]:
        return [None if row is None else self._given(row) for row in rows]


class DinoSubjects(Subjects):
    least_share = 0.5

    def obstacle(self, shape: Sequence[int]) -> str | None:
        obstacle = self.looks.obstacle(shape)
        return obstacle and f"{obstacle}. {GIVE_SUBJECTS}"

    def _find(self, inputs: Tensor, pixels: Tensor, rows: list[int | None]) -> Sequence[Any]:
        return subject_masks(pixels, self.looks, self.is_strict)


def checked_subjects(given: Any) -> Subjects:
    if given is None or given is True:
        return DinoSubjects()
    if given is False:
        return Subjects(uses_dino=False)
    if callable(given):
        return Subjects(given)
    if isinstance(given, str | dict) or not hasattr(given, "__getitem__") or not len(given):
        raise TypeError(f"{_FORMS} It is {given!r:.60}.")
    given = _in_corners(given)
    _as_mask(given[0], (1, 1))
    return SubjectsByRow(given.__getitem__, len(given))


def _in_corners(given: Any) -> Any:
    """torchvision's boxes know their format, which is lost once they are indexed."""
    if isinstance(given, BoundingBoxes):
        return convert_bounding_box_format(given, new_format=BoundingBoxFormat.XYXY)
    return given


def _as_mask(given: Any, size: Sequence[int]) -> Tensor | None:
    """None where it holds nothing, or everything."""
    if given is None:
        return None
    if isinstance(given, BoundingBoxes):
        given = _in_corners(given).flatten()
    given = torch.as_tensor(given).detach().cpu()
    if given.shape == (4,):
        if given.is_floating_point() and 0 < given.max() <= 1:
            raise ValueError(
                f"The box {given.tolist()} seems to be in shares of a side. Give subjects' boxes "
                "in pixels: left, top, right and bottom."
            )
        left, top, right, bottom = given.double().nan_to_num().clamp(min=0).round().int().tolist()
        mask = torch.zeros(tuple(size), dtype=torch.bool)
        mask[top:bottom, left:right] = True
    elif given.ndim == 2 or (given.ndim == 3 and len(given) == 1):
        marked = (given > 0.5).float().view(1, 1, *given.shape[-2:])
        mask = interpolate(marked, tuple(size), mode="nearest-exact")[0, 0].bool()
    else:
        raise ValueError(f"{_FORMS} One image's has the shape {tuple(given.shape)}.")
    return mask if mask.any() and not mask.all() else None
