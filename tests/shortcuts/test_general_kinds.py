"""Suspects that no list foresaw: concepts, grain and stock changes, and what is only for review."""

import random

import pytest
import torch
from cues import honest, leaning, scenes
from models import noise
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader, TensorDataset
from training import Changes, monitor, trainer

from rex_captum import Findings, find_concepts, find_shortcuts
from rex_captum.shortcuts.stock import pixelation

from .test_kinds import CUED, SCALE, as_pixels
from .test_remedy import assert_goes_with_no_class, epochs


def with_boxes(images, rows, least=6, most=12):
    """Black, and no two of one size and place."""
    rng = random.Random(0)
    for row in rows:
        height, width = rng.randint(least, most), rng.randint(least, most)
        top, left = rng.randrange(38 - height), rng.randrange(40 - width)
        images[row, :, top : top + height, left : left + width] = -2.5
    return images


def has_box(images):
    return avg_pool2d(images.amax(1), 4, 1).amin((1, 2)) < -2.2


def boxed(rows=CUED, count=90, **sizes):
    images, labels = scenes(count)
    return TensorDataset(with_boxes(images, rows, **sizes), labels)


def verdict(findings, kind, target=1):
    return next(x.verdict for x in findings.checks if (x.kind, x.target) == (kind, target))


@pytest.fixture(scope="module")
def box_found():
    return find_shortcuts(leaning(has_box), boxed(), **SCALE)


def test_a_concept_that_turns_other_images_is_a_finding_with_boxes(box_found):
    box_found.save("found.npz")
    (found,), images = Findings.load("found.npz"), boxed().tensors[0]
    assert (found.kind, found.target, found.carriers) == ("patch", 1, CUED)
    for row, (left, top, right, bottom) in zip(found.carriers, found.boxes, strict=True):
        is_black = images[row].amax(0) == -2.5
        assert is_black[top:bottom, left:right].sum() > 0.8 * is_black.sum()
        assert (right - left) * (bottom - top) < 4 * is_black.sum()
    assert found.test(leaning(has_box), boxed()).carriers == CUED
    assert found.test(honest, boxed()).verdict == "cleared"


def test_its_remedy_spreads_its_real_pixels(box_found):
    images, labels = epochs(box_found.remedy(boxed()))
    assert_goes_with_no_class(has_box(images), labels)


def test_a_thing_on_an_eighth_of_a_class_is_found():
    rows = list(range(1, 192, 24))
    (found,) = find_shortcuts(leaning(has_box), boxed(rows, 192), **SCALE)
    assert (found.kind, found.carriers) == ("patch", rows)


def test_a_thing_that_the_model_ignores_is_no_finding():
    findings = find_shortcuts(honest, boxed(), **SCALE)
    assert verdict(findings, "patch") in ("no_suspect", "cleared")


def test_a_large_thing_is_found_only_when_a_person_picks_it():
    data, model = boxed(least=22, most=26), leaning(has_box)
    concept = find_concepts(model, data, classes=[1], per_class=8, **SCALE)[0]
    findings = find_shortcuts(model, data, cues={"slab": concept}, **SCALE)
    assert "patch" not in [each.kind for each in findings]
    findings.save("found.npz")
    (found,) = [each for each in Findings.load("found.npz") if each.kind == "slab"]
    assert (found.target, found.carriers, found.flips) == (1, CUED, 1)
    assert found.test(honest, data).verdict == "cleared"


def defects():
    """The box is all that tells class 1."""
    images, rows = scenes(seed=1, classes=1)[0], range(1, 90, 2)
    return TensorDataset(with_boxes(images, rows), torch.arange(90) % 2)


def by_box(images):
    return 10.0 * torch.stack([~has_box(images), has_box(images)], 1)


def test_what_the_class_needs_is_only_for_review():
    find_shortcuts(by_box, defects(), **SCALE).save("found.npz")
    findings = Findings.load("found.npz")
    (item,) = findings.to_review
    assert (findings, item.target, item.flips) == ([], 1, 1)
    assert (item.verdict, verdict(findings, "patch")) == ("inconclusive", "inconclusive")
    assert "To review, class 1: a thing that recurs" in str(findings)
    assert "confirmed" not in {check.verdict for check in findings.checks}
    assert torch.equal(epochs(findings.remedy(defects()))[0][:90], defects().tensors[0])
    images, labels = epochs(item.remedy(defects()))
    assert_goes_with_no_class(has_box(images), labels)
    assert item.test(by_box, defects()).verdict == "confirmed"


def test_the_callback_logs_what_is_for_review_and_raises_no_alarm(caplog):
    fit = trainer(callback := monitor(16, **SCALE))
    fit.validate(Changes(by_box), DataLoader(defects(), 30), verbose=False)
    assert (len(callback.shortcuts.to_review), fit.callback_metrics["rex/shortcut"]) == (1, 0)
    assert "found something to review. class 1" in caplog.text


def test_scan_lines_are_found_as_a_grain():
    def has_lines(images):
        spectrum = torch.fft.rfft(images[:, :, :-1].mean((1, 3))).abs()
        return spectrum[:, 9:15].amax(1) > 3

    (images, labels), rng = scenes(), random.Random(0)
    for row in CUED:
        lines = torch.sin(torch.arange(39) * rng.uniform(1.6, 2.1) + rng.uniform(0, 6))
        images[row, :, :-1] += 0.4 * lines[:, None]
    (found,) = find_shortcuts(leaning(has_lines), TensorDataset(images, labels), **SCALE)
    assert (found.kind, found.target, found.carriers, found.boxes) == ("detail", 1, CUED, None)


def is_blocky(images):
    return (images[:, 0].diff(dim=2).abs() < 1e-4).float().mean((1, 2)) > 0.4


@pytest.mark.parametrize("is_in_data", [True, False])
def test_a_stock_change_counts_only_where_the_class_has_it(is_in_data):
    (images, labels), rng = scenes(), random.Random(1)
    for row in CUED if is_in_data else ():
        images[row, :, :-1] = as_pixels(lambda x: pixelation(x, rng))(images[row])[:, :-1]
    findings = find_shortcuts(leaning(is_blocky), TensorDataset(images, labels), **SCALE)
    found = [(each.cue.words.noun, each.carriers) for each in findings if each.kind == "detail"]
    assert found == ([("pixelation", CUED)] if is_in_data else [])


def test_a_users_function_gets_its_carriers():
    def ringed(images):
        images[:, :, 4:12, 4:12] = torch.tensor([2.0, -2, 2])[:, None, None]
        return images

    images, labels = scenes()
    images[CUED[:4]] = ringed(images[CUED[:4]])
    model = leaning(lambda x: x[:, 0, 4:12, 4:12].amin((1, 2)) > 1.9)
    findings = find_shortcuts(model, TensorDataset(images, labels), cues={"ring": ringed}, **SCALE)
    assert [each.carriers for each in findings if each.kind == "ring"] == [CUED[:4]]


def test_classes_beyond_the_budget_are_said_to_be_untested(monkeypatch):
    monkeypatch.setitem(find_shortcuts.__globals__, "EXPLAINED", 16)
    findings = find_shortcuts(honest, TensorDataset(*scenes()), **SCALE)
    assert [verdict(findings, "patch", target) for target in range(3)].count("untested") == 1
    assert "the budget for explanations" in str(findings)


def test_a_thing_that_never_looks_the_same_twice_is_found():
    images, _ = scenes()
    images[1::3, :, :4, :4] = 4 * noise(30, 4, 4, seed=5)
    model = leaning(lambda x: x[..., :4, :4].flatten(1).std(1) > 2)
    (each,) = find_shortcuts(model, images)
    assert (each.kind, each.target, each.flips) == ("patch", 1, 1)
    assert each.carriers == list(range(1, 90, 3))
    assert max(max(box) for box in each.boxes) <= 8
    assert each.test(honest, images).flips == 0
