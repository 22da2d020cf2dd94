"""find_shortcuts on models whose shortcut is known."""

import json

import numpy as np
import pytest
import torch
from cues import LOGO, has_logo, honest, leaning, scenes, stamp
from models import DATA, noise
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from rex_captum import Findings, REXConfig, Shortcut, find_shortcuts
from rex_captum.plotting import to_pixels

pytestmark = pytest.mark.usefixtures("without_things")

QUICK = REXConfig(max_explanations=2)
NAMES = ["wool", "$silk$", "linen"]


def logo_task(count=90, every=3, **options):
    images, _ = scenes(count)
    return images, stamp(images, range(1, count, every), **options)


@pytest.fixture(scope="module")
def found():
    return find_shortcuts(
        leaning(has_logo), logo_task()[0], QUICK, class_names=NAMES, mean=0.5, std=0.2
    )


@pytest.mark.parametrize(("every", "alpha"), [(3, 1.0), (6, 1.0), (3, 0.7)])
def test_a_patch_is_found_with_its_carriers_and_their_boxes(every, alpha):
    images, boxes = logo_task(every=every, alpha=alpha)
    (each,) = find_shortcuts(leaning(has_logo), images, QUICK)
    assert (each.kind, each.target, each.carriers) == ("patch", 1, list(boxes))
    assert np.abs(np.array(each.boxes) - list(boxes.values())).max() <= 3
    assert (each.flips, each.reliance) == (1, 0)  # its carriers are honestly of that class too
    assert each.control < 0.2


def test_a_long_caption_is_found_whole_and_its_carriers_rely_on_it():
    caption = 2 * noise(1, 5, 20, seed=3)[0].sign()
    images, labels = scenes(side=48)
    images[:, 0, -1] -= (labels == 1)[:, None] / 20  # without it, they are class 0
    boxes = stamp(images, range(1, 90, 3), logo=caption)
    (each,) = find_shortcuts(leaning(lambda x: has_logo(x, caption, 0.8)), images, QUICK)
    assert (each.carriers, each.flips, each.reliance) == (list(boxes), 1, 1)


def test_a_patch_that_the_model_ignores_is_no_finding():
    findings = find_shortcuts(honest, logo_task()[0], QUICK)
    assert (findings, findings.judged, findings.classes) == ([], 3, 3)
    assert "3 of 3 classes, on 90 images, and found none" in str(findings)


def test_duplicate_images_are_no_patch():
    images, _ = scenes()
    images[1:60:3] = images[1].clone()
    assert find_shortcuts(honest, images, QUICK) == []


@pytest.mark.parametrize(
    ("shift", "every"), [((0, 0.4, -0.4), 3), ((0, 0.4, -0.4), 6), ((0, 0.5, 0.5), 3)]
)
def test_a_cast_is_found(shift, every):
    images, shift = scenes()[0], torch.tensor(shift)
    images[1::every] += shift[:, None, None]
    (each,) = find_shortcuts(
        leaning(lambda x: x.mean((2, 3)) @ shift > shift @ shift / 2), images, QUICK
    )
    assert (each.kind, each.target, each.boxes) == ("colour", 1, None)
    assert (each.carriers, each.flips) == (list(range(1, 90, every)), 1)


def test_another_exposure_is_found_and_follows_another_normalisation():
    images = scenes()[0]
    images[1::3] *= 0.5
    model = leaning(lambda x: x.flatten(1).std(1) < 0.33)
    (each,) = find_shortcuts(model, images, QUICK, mean=0.5, std=0.2)
    assert (each.kind, each.carriers, each.flips) == ("tone", list(range(1, 90, 3)), 1)
    tested = each.test(lambda x: model(2 * x - 1), (images + 1) / 2, mean=0.3, std=0.4)
    assert (tested.flips, tested.carriers) == (1, each.carriers)


def test_a_faint_coloured_patch_is_found_beside_busier_grey_spots():
    images = scenes()[0].mean(1, keepdim=True).repeat(1, 3, 1, 1)
    images[:, :, -1] = scenes()[0][:, :, -1]
    images[:, :, 10:30, 10:30] *= 3
    logo = 0.2 * (LOGO - LOGO.mean(0))
    boxes = stamp(images, range(1, 90, 6), logo=logo)
    (each,) = find_shortcuts(leaning(lambda x: has_logo(x, logo)), images, QUICK)
    assert (each.kind, each.carriers) == ("patch", list(boxes))


def test_harmless_marks_that_are_busier_do_not_crowd_out_a_patch():
    images = scenes(side=64)[0]
    for corner, (top, left) in enumerate([(1, 1), (1, 55), (53, 1), (53, 55)]):
        images[1::3, :, top : top + 8, left : left + 8] = 3 * noise(1, 8, 8, seed=corner).sign()
    boxes = stamp(images[..., 14:50, 14:50], range(1, 90, 3))
    (each,) = find_shortcuts(leaning(lambda x: has_logo(x[..., 12:52, 12:52])), images, QUICK)
    assert (each.kind, each.carriers) == ("patch", list(boxes))


def test_a_patch_is_found_in_each_of_its_sizes():
    images = scenes(side=64)[0]
    fine = 2 * noise(1, 10, 10, seed=7).sign()
    logos = [interpolate(fine, side, mode="bilinear")[0] for side in (13, 14, 16, 18, 19)]
    for at, logo in enumerate(logos):
        stamp(images, range(1 + 3 * at, 90, 15), at, logo)
    model = leaning(lambda x: torch.stack([has_logo(x, each) for each in logos]).any(0))
    (each,) = find_shortcuts(model, images, QUICK)
    assert (each.kind, each.carriers) == ("patch", list(range(1, 90, 3)))


def test_faint_copies_of_a_patch_are_named_beside_opaque_ones():
    images = scenes()[0]
    stamp(images, range(1, 90, 6))
    stamp(images, range(4, 90, 6), alpha=0.25)
    (each,) = find_shortcuts(leaning(has_logo), images, QUICK)
    assert (each.kind, each.carriers) == ("patch", list(range(1, 90, 3)))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(logo_task()[0])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: TensorDataset(x, torch.zeros(len(x))),
        lambda x: DataLoader([{"image": each} for each in x], 7, shuffle=True),
        lambda x: DataLoader(TensorDataset(x), 7, sampler=SubsetRandomSampler(range(90))),
        lambda _: Stream(),
    ],
)
def test_datasets_and_loaders_give_the_same_indices(wrap, found):
    before = torch.get_rng_state()
    (each,) = find_shortcuts(leaning(has_logo), wrap(logo_task()[0]), QUICK)
    assert (each.carriers, each.boxes) == (found[0].carriers, found[0].boxes)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_scan_needs_no_model():
    passes = []
    for count in (600, 3000):
        (images, boxes), rows = logo_task(count), []
        (each,) = find_shortcuts(
            lambda x, r=rows: r.append(len(x)) or leaning(has_logo)(x), images, QUICK
        )
        assert each.carriers == list(boxes)
        passes.append(sum(rows))
    assert passes[1] < 1.2 * passes[0]


def test_each_of_many_classes_is_judged():
    images, _ = scenes(720, classes=60)
    boxes = stamp(images, range(41, 720, 60))
    findings = find_shortcuts(leaning(has_logo, 41, 60), images, QUICK)
    assert [(each.target, each.carriers) for each in findings if each.kind == "patch"] == [
        (41, list(boxes))
    ]
    assert (findings.judged, findings.classes) == (60, 60)


def test_a_retest_follows_class_names_and_works_once_all_classes_carry_the_cue(found):
    images, names = logo_task()[0], [NAMES[1], NAMES[0], NAMES[2]]
    tested = found[0].test(leaning(has_logo, 0), images, class_names=names)
    assert (tested.target, tested.verdict) == (0, "confirmed")
    stamp(images := scenes()[0], range(90))
    assert found[0].test(honest, images).verdict == "cleared"
    assert found[0].test(leaning(has_logo), images).verdict == "confirmed"


def test_what_was_not_measured_is_none(found):
    tested = found[0].test(leaning(has_logo), scenes()[0])
    assert (tested.reliance, "Without it" in str(tested)) == (None, False)
    with pytest.warns(UserWarning, match="None of 3 classes could be checked"):
        find_shortcuts(honest, scenes(15)[0])


def test_the_sentence_and_the_picture(found):
    assert str(found[0]) == (
        "$silk$: a recurring patch. It is on 30 of 90 images. Pasted onto other classes it turns "
        "100% into $silk$ (48 of 48). Another piece of that size turns 0%. Without it, 0% of its "
        "carriers change class."
    )
    assert to_pixels(found[0].plot()).std() > 0


def test_saved_findings_keep_everything_and_tell_whether_a_fix_worked(found):
    found.save("found.npz")
    loaded = Findings.load("found.npz")
    assert (str(loaded), loaded[0].boxes) == (str(found), found[0].boxes)
    assert (to_pixels(loaded[0].plot()) == to_pixels(found[0].plot())).all()
    images = logo_task()[0]
    still, fixed = (Shortcut.load("found.npz").test(m, images) for m in (leaning(has_logo), honest))
    assert (still.flips, fixed.flips, fixed.carriers) == (1, 0, found[0].carriers)


def test_a_finding_follows_another_normalisation_and_size(found):
    def model(images):
        return leaning(lambda x: has_logo(x, LOGO, 0.3))(
            2 * torch.nn.functional.avg_pool2d(images, 2) - 1
        )

    images = torch.nn.functional.interpolate((logo_task()[0] + 1) / 2, scale_factor=2)
    tested = found[0].test(model, images, mean=0.3, std=0.4)
    assert (tested.flips, tested.carriers) == (1, found[0].carriers)


def test_findings_of_version_1_open_and_newer_ones_are_refused():
    (each,) = Findings.load(DATA / "findings-1.npz")
    assert (each.kind, each.label, each.carriers[:2], each.flips) == ("patch", "silk", [1, 4], 1)
    np.savez(
        "newer.npz", header=json.dumps({"format": "rex-captum list of findings", "version": 99})
    )
    with pytest.raises(ValueError, match="Upgrade"):
        Findings.load("newer.npz")
    with pytest.raises(ValueError, match="not a saved list of findings"):
        Findings.load(DATA / "version-1.rex.npz")


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (noise(9, 30), {}, r"\(N, C, H, W\)"),
        (noise(9).byte(), {}, "float images"),
        (noise(0), {}, "no images"),
        ("photos/", {}, "a tensor, a Dataset or a DataLoader"),
        (DataLoader([noise(1)[0], noise(1, 9, 9)[0]]), {}, "Resize them"),
        (scenes()[0], {"class_names": ["a"]}, "one for each"),
        (noise(9), {"config": REXConfig(multilabel=True)}, "multilabel"),
    ],
)
def test_bad_input(images, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        find_shortcuts(honest, images, **options)


def test_a_patch_on_a_rare_class_gives_no_finding_in_the_common_one():
    images, labels = scenes(400, classes=1)[0], (torch.arange(400) < 12).long()
    images[:12] = scenes(36, seed=1)[0][1::3]
    stamp(images, range(12))
    found = find_shortcuts(leaning(has_logo, classes=2), TensorDataset(images, labels))
    assert [(each.kind, each.target) for each in found] == [("patch", 1)]
