"""Each kind of cue, on models whose shortcut is known."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from cues import has_logo, honest, leaning, scenes, stamp
from models import DATA, noise
from PIL import Image, ImageDraw
from torch.utils.data import TensorDataset
from torchvision.transforms.v2 import functional

from rex_captum import Findings, Shortcut, find_shortcuts
from rex_captum.plotting import to_pixels
from rex_captum.shortcuts import CUES, Cue, Words
from rex_captum.shortcuts.kinds.frame import frames_of
from rex_captum.shortcuts.kinds.patch import _Matches
from rex_captum.shortcuts.matching import Match

SCALE = {"mean": 0.5, "std": 0.2}
CUED, BLACK = list(range(1, 90, 3)), -2.5


def as_pixels(change):
    return lambda images: (change((0.5 + 0.2 * images).clamp(0, 1)) - 0.5) / 0.2


def steps(images):
    return images[..., 8:32, :].diff(dim=3).abs()


def with_bars(images):
    return torch.cat(
        [BLACK + 0 * images[..., :5], images[..., 5:-5], BLACK + 0 * images[..., :5]], 3
    )


def with_stickers(images):
    """No two have the same outline, size and place."""
    images, rng = images.clone(), np.random.default_rng(0)
    for image in images:
        shape, corner = Image.new("1", (40, 40)), rng.integers(0, 24, 2)
        ImageDraw.Draw(shape).ellipse([*corner, *corner + rng.integers(6, 14, 2)], 1)
        image[:, torch.tensor(np.array(shape))] = torch.tensor([[-2.0], [2], [2]])
    return images


RADIUS = torch.linspace(-1, 1, 40)[:, None].hypot(torch.linspace(-1, 1, 40))
# The kind, its noun, the change, and how the model tells it.
PLANTED = {
    "bars": ("frame", "a frame", with_bars, lambda x: x[..., :2].mean((1, 2, 3)) < -2),
    "rotation": (
        "frame",
        "a frame",
        as_pixels(lambda x: functional.rotate(x, 20)),
        lambda x: x[..., :2, :2].mean((1, 2, 3)) < -2,
    ),
    "vignette": (
        "frame",
        "a vignette",
        as_pixels(lambda x: x * (1.1 - 0.4 * RADIUS**2).clamp(max=1)),
        lambda x: x[..., RADIUS > 1.2].mean((1, 2)) < -0.8,
    ),
    "stickers": (
        "patch",
        "a thing that recurs",
        with_stickers,
        lambda x: (x[:, 1] + x[:, 2] - x[:, 0] > 5.5).sum((1, 2)) > 12,
    ),
    "dark": (
        "tone",
        "darker",
        as_pixels(lambda x: 0.6 * x),
        lambda x: x.mean((1, 2, 3)) < -0.5,
    ),
    "faded": ("tone", "less contrast", lambda x: x / 2, lambda x: x.flatten(1).std(1) < 0.33),
    "bright": ("tone", "brighter", lambda x: x + 0.5, lambda x: x.mean((1, 2, 3)) > 0.25),
    "white balance": (
        "colour",
        "a colour cast",
        as_pixels(lambda x: x * torch.tensor([1, 0.85, 0.6])[:, None, None]),
        lambda x: x[:, 2].std((1, 2)) < 0.8 * x[:, 0].std((1, 2)),
    ),
    "grey": (
        "colour",
        "little colour",
        lambda x: 1.7 * x.mean(1, keepdim=True).expand_as(x),
        lambda x: x.std(1).mean((1, 2)) < 0.15,
    ),
    "blur": (
        "detail",
        "blur",
        lambda x: 1.5 * functional.gaussian_blur(x, 7, 1.2),
        lambda x: steps(x).mean((1, 2, 3)) < 0.45 * x.flatten(1).std(1),
    ),
    "noise": (
        "detail",
        "a fine grain",
        lambda x: 0.6 * x + 0.36 * noise(len(x), 40, 40, seed=9),
        lambda x: steps(x).mean((1, 2, 3)) > 0.85 * x.flatten(1).std(1),
    ),
}


def planted(name):
    images, labels = scenes()
    images[CUED] = PLANTED[name][2](images[CUED])
    return TensorDataset(images, labels), leaning(PLANTED[name][3])


@pytest.mark.parametrize("name", PLANTED)
def test_a_cue_is_found_once_saved_and_tested_again(name):
    (data, model), (kind, noun, *_) = planted(name), PLANTED[name]
    find_shortcuts(model, data, **SCALE).save("found.npz")
    (each,) = Findings.load("found.npz")
    assert (each.kind, each.target, each.verdict) == (kind, 1, "confirmed")
    assert set(CUED) <= set(each.carriers)
    assert len(each.carriers) - len(CUED) <= (1 if name == "stickers" else 0)  # a learnt detector
    assert str(each).startswith(f"class 1: {noun}")
    assert each.interval[0] > 0.5
    assert to_pixels(each.plot()).std() > 0
    assert each.test(model, data).verdict == "confirmed"
    collapsed = each.test(lambda x: 0 * honest(x) + torch.arange(3), data)
    assert (collapsed.flips, collapsed.verdict) == (0, "inconclusive")


def test_compression_is_found():
    def blocks(images):
        small = steps(images).mean(1).clamp(max=0.15)
        return small[..., 7::8].mean((1, 2)) > 1.25 * small.mean((1, 2))

    images, labels = scenes()
    images = functional.gaussian_blur(images, 9, 2.0) + 0.02 * images
    images[CUED] = as_pixels(lambda x: functional.jpeg((255 * x).byte(), 10) / 255)(images[CUED])
    found = find_shortcuts(leaning(blocks), TensorDataset(images, labels), **SCALE)
    assert any(str(each).startswith("class 1: compression") for each in found), found


def dated(sign):
    images, labels = scenes(side=128)
    for row in CUED:
        ink = Image.new("1", (128, 128))
        ImageDraw.Draw(ink).text((row % 70, row), f"{row * 7919 % 10000} {row}", 1)
        images[row, :, torch.tensor(np.array(ink))] = 2.5 * sign
    model = leaning(lambda x: ((sign * x).amin(1) > 2.4).flatten(1).sum(1) > 20)
    return TensorDataset(images, labels), model


@pytest.mark.parametrize("sign", [1, -1], ids=["light", "dark"])
def test_a_date_that_moves_and_changes_is_found(sign):
    data, model = dated(sign)
    (each,) = find_shortcuts(model, data, subjects=False, **SCALE)
    assert (each.kind, each.carriers, each.flips, each.reliance) == ("patch", CUED, 1, 0)


def test_a_cast_is_found_inside_a_frame_that_all_images_have():
    images, _ = scenes()
    images[CUED, 1] += 0.5
    (each,) = find_shortcuts(
        leaning(lambda x: x[:, 1, :, 5:-5].mean((1, 2)) > 0.25), with_bars(images)
    )
    assert (each.kind, each.carriers) == ("colour", CUED)


def test_an_outline_on_a_plain_ground_is_no_frame():
    down, across = torch.meshgrid(*[torch.linspace(-1, 1, 40)] * 2, indexing="ij")
    shapes = torch.stack([(down / 0.8).hypot(across / width) < 1 for width in (0.3, 0.6, 0.8)])
    assert not frames_of(shapes[:, None].float()).any()
    assert frames_of((down.hypot(across) < 1.05)[None, None].float())[0, 0, 0, 0]  # a round lens


def test_frames_are_untested_among_objects_on_a_plain_ground():
    images, _ = scenes()
    images[:, :, :-1] *= (torch.arange(39.0)[:, None] - 20).hypot(torch.arange(40.0) - 20) < 15
    checks = [each for each in find_shortcuts(honest, images).checks if each.kind == "frame"]
    assert {(each.verdict, "plain ground" in each.reason) for each in checks} == {
        ("untested", True)
    }


def test_two_cues_on_one_class_are_both_told():
    data, _ = planted("bars")
    stamp(data.tensors[0][..., 5:-5], CUED)
    found = find_shortcuts(leaning(lambda x: has_logo(x) | PLANTED["bars"][3](x)), data, **SCALE)
    assert sorted(each.kind for each in found) == ["frame", "patch"]


def test_images_of_one_row_are_refused():
    with pytest.raises(ValueError, match="3 pixels a side or more"):
        find_shortcuts(honest, scenes()[0][:, :, -1:])


def test_a_mean_for_other_channels_is_refused():
    with pytest.raises(ValueError, match="mean has 3 values and std 3, but the images have 1"):
        find_shortcuts(honest, scenes()[0][:, :1], mean=[0.5] * 3, std=[0.2] * 3)


def test_every_class_and_kind_has_a_check():
    images, labels = scenes()
    images, labels = (
        images[(labels < 2) | (torch.arange(90) < 9)],
        labels[(labels < 2) | (torch.arange(90) < 9)],
    )
    found = find_shortcuts(honest, TensorDataset(images, labels))
    verdicts = {(each.target, each.kind): each.verdict for each in found.checks}
    assert len(verdicts) == len(found.checks) == 3 * 6
    for (target, kind), verdict in verdicts.items():
        assert verdict == ("untested" if target == 2 or kind == "background" else "no_suspect")
    assert "found none. 0 of 18 checks were tried on the model." in str(found)
    assert "Checked 2 of 3 classes" in str(found)
    assert "no photos" in str(found)
    assert "A blank image gets class 0." in str(found)


def test_a_cue_of_your_own_is_tested_and_its_function_is_not_saved():
    cues = {
        "a crop": lambda x: x[..., 4:, :],
        "a mark": lambda x: x.index_fill_(2, torch.tensor(0), 3),
    }
    images, model = scenes()[0], leaning(lambda x: x[:, :, 0].mean((1, 2)) > 2)
    found = find_shortcuts(model, images, cues=cues)
    assert [(x.kind, x.target, x.flips, x.control) for x in found] == [("a mark", 1, 1, 0)]
    assert torch.equal(images, scenes()[0])
    assert [each.verdict for each in found.checks if each.kind == "a crop"] == ["cleared"] * 3
    found.save("found.npz")
    with pytest.raises(ValueError, match="cues="):
        Shortcut.load("found.npz").test(honest, images)
    assert Shortcut.load("found.npz").test(honest, images, cues=cues).verdict == "cleared"


@pytest.mark.parametrize(
    ("cues", "message"),
    [({"tone": abs}, "another name"), ([abs], "a dict"), ({"half": lambda x: x[::2]}, "as many")],
)
def test_bad_cues(cues, message):
    with pytest.raises((TypeError, ValueError), match=message):
        find_shortcuts(honest, scenes()[0], cues=cues)


@dataclass(frozen=True, eq=False)
class DeadPixel(Cue):
    column: int
    kind, threshold = "dead pixel", 0.3
    words = Words("a dead pixel", "Set in other classes", "The one beside it", "Mend the sensor.")

    @classmethod
    def suspects(cls, sample, target):
        dead = sample.stack(sample.members(target), lambda batch: batch.images[:, 0, 9] == 0.5)
        return [cls(column) for column in dead.all(0).nonzero()[:, 0].tolist()]

    def spot(self, images):
        return (images[:, 0, 9, self.column] == 0.5).tolist()

    def add(self, batch, shift=0):
        return batch.images.index_fill(3, torch.tensor(self.column + shift), 0.5)

    def control(self, batch):
        return self.add(batch, 1)


def test_a_kind_can_be_added_from_outside(request):
    images, _ = scenes()
    images[CUED, 0, 9, 17] = 0
    CUES.append(DeadPixel)
    request.addfinalizer(lambda: DeadPixel in CUES and CUES.pop())
    model = leaning(lambda x: x[:, 0, 9, 17].abs() < 1e-6)
    find_shortcuts(model, images, **SCALE).save("found.npz")
    (each,) = [each for each in Findings.load("found.npz") if each.kind == "dead pixel"]
    assert (each.cue.column, each.carriers, each.flips) == (17, CUED, 1)
    assert each.test(honest, images).verdict == "cleared"
    CUES.pop()
    with pytest.raises(ValueError, match="CUES"):
        Findings.load("found.npz")


@pytest.mark.parametrize(
    ("scores", "is_patch"),
    [(np.linspace(0.9, 0.4, 48), False), (np.r_[np.linspace(0.98, 0.8, 16), [0.4] * 32], True)],
)
def test_a_part_that_recurs_by_degrees_is_no_patch(scores, is_patch):
    own, others = (
        {k: Match(x, (0, 0, 8, 8)) for k, x in enumerate(each)}
        for each in (scores, np.linspace(0.58, 0.3, 48))
    )
    assert _Matches(own, others).stand_apart() == is_patch


def test_each_kind_of_version_1_can_still_be_tested():
    cast, exposure, place = Findings.load(DATA / "findings-1-kinds.npz")
    shift, plain = torch.tensor([0, 0.4, -0.4]), scenes()[0]
    tinted, faded, marked = plain.clone(), plain.clone(), plain.clone()
    tinted[CUED] += shift[:, None, None]
    faded[CUED] /= 2
    marked[CUED, :, :4, :4] = 4 * noise(30, 4, 4, seed=5)
    for each, images, cue in (
        (cast, tinted, lambda x: x.mean((2, 3)) @ shift > shift @ shift / 2),
        (exposure, faded, PLANTED["faded"][3]),
        (place, marked, lambda x: x[..., :4, :4].flatten(1).std(1) > 2),
    ):
        assert (each.carriers, each.interval) == (CUED, None)
        assert to_pixels(each.plot()).std() > 0
        tested = each.test(leaning(cue), images)
        assert (tested.verdict, tested.carriers) == ("confirmed", CUED)


def test_the_marks_and_lettering_of_version_2_can_still_be_tested():
    findings = Findings.load(DATA / "findings-2.npz")
    assert {x.verdict for x in findings.checks if x.trials is None} == {"no_suspect", "untested"}
    mark, lettering = findings
    for each, (data, model) in ((mark, planted("stickers")), (lettering, dated(1))):
        assert each.plot()._repr_png_().startswith(b"\x89PNG")
        tested = each.test(model, data)
        assert (tested.verdict, tested.carriers) == ("confirmed", CUED)
        assert each.test(honest, data).verdict == "cleared"
