"""A retest that does not trust our copy of a cue, and what fails a build."""

from dataclasses import replace

import pytest
import torch
from cues import honest, scenes
from torch.utils.data import TensorDataset

from rex_captum import Findings, find_shortcuts
from rex_captum.shortcuts import Check

from .test_kinds import SCALE, planted, with_stickers

STICKERS, MODEL = planted("stickers")


@pytest.fixture(scope="module")
def findings():
    return find_shortcuts(MODEL, STICKERS, **SCALE)


def test_the_remedy_and_the_retest_share_no_donor(findings):
    cue = findings[0].cue
    parts = cue.for_training(None).layers, cue.for_retest().layers
    ids = [{layer.numpy().tobytes() for layer in layers} for layers in parts]
    assert (ids[0] & ids[1], len(ids[0]), len(ids[1])) == (set(), 20, 10)


def test_a_model_that_ignores_only_our_copy_is_not_cleared(findings):
    layers = findings[0].cue.layers.clone()
    layers[:, :3] = layers[:, :3].flip(1)
    recoloured = replace(findings[0], cue=replace(findings[0].cue, layers=layers))
    tested = recoloured.test(MODEL, STICKERS)
    assert (tested.verdict, tested.flips) == ("confirmed", 1)
    assert "on a fresh look" in tested.reason


def test_a_retest_tells_how_the_class_does_with_and_without_the_cue(findings):
    def only_by_sticker(images):
        return MODEL(images) - torch.tensor([0, 100.0, 0])

    images, labels = scenes()
    images[1:60:3] = with_stickers(images[1:60:3])
    tested = findings[0].test(only_by_sticker, TensorDataset(images, labels))
    assert (tested.with_cue, tested.without_cue) == ((20, 20), (0, 10))
    assert "Of class 1, 20 of 20 are right with it, and 0 of 10 without." in str(tested)


def test_a_shortcut_fails_a_build_unless_it_is_allowed(findings):
    for allow in ([], [("class 1", "tone")], [(0, "patch")]):
        with pytest.raises(AssertionError, match=r"A shortcut is confirmed\. class 1"):
            findings.assert_clean(allow)
    for allow in ([("Class 1", "patch")], [(1, "patch")]):
        with pytest.warns(UserWarning, match="Untested, background"):
            findings.assert_clean(allow)
    with pytest.raises(TypeError, match="classes with kinds"):
        findings.assert_clean(("class 1", "patch"))


def test_a_model_that_has_collapsed_fails_a_build():
    with pytest.warns(UserWarning, match="could be checked"):
        findings = find_shortcuts(
            lambda x: honest(x) + torch.tensor([999.0, 0, 0]), TensorDataset(*scenes())
        )
    with pytest.raises(AssertionError, match="nearly every image one class"):
        findings.assert_clean()


@pytest.mark.parametrize(
    ("verdict", "is_open"),
    [("cleared", False), ("no_suspect", False), ("inconclusive", True), ("untested", True)],
)
def test_strict_fails_on_what_is_left_open(verdict, is_open, recwarn):
    findings = Findings([], 90, 1, 1, checks=[Check("tone", 0, "cat", True, verdict, "of this")])
    findings.assert_clean()
    assert len(recwarn) == is_open
    findings.assert_clean([("cat", "tone")], strict=True)
    if is_open:
        with pytest.raises(AssertionError, match="tone in cat: of this"):
            findings.assert_clean(strict=True)
