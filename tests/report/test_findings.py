"""A finding as a colleague reads it, and steps that must not mislead."""

import shutil
from pathlib import Path

import pytest
import torch
from cues import has_logo, honest, leaning, scenes, stamp
from models import noise, square
from shortcuts.test_general_kinds import SCALE, by_box, defects
from torch.utils.data import TensorDataset

import rex_captum
from report.pages import names, save, top, training
from rex_captum import REXConfig, find_shortcuts
from rex_captum.folder import RunFolder
from rex_captum.storage import Record

IMAGES, LABELS = scenes(45)
stamp(IMAGES, range(1, 45, 3))
HERE, THERE = square(0, 0), square(40, 40)


@pytest.fixture
def audited(read):
    labels = LABELS.where(torch.arange(45) < 40, 0)
    files = [f"/data/{'abc'[row % 3]}/{row // 3}.png" for row in range(45)]
    data = list(zip(IMAGES, labels, files, strict=True))
    rex_captum.audit(
        leaning(has_logo), data, REXConfig(max_explanations=1), out="sets", num_images=3
    )
    return read()


def test_a_finding_has_its_evidence_checks_and_lines_that_run(audited, monkeypatch):
    assert "With the control: another piece of that size\t0% (0 of 30)" in audited.inner_text(
        ".finding"
    )
    assert audited.locator("#checks td.confirmed", has_text="100% / 0%").count() == 1
    assert audited.locator("#checks td.no_suspect").first.inner_text() == "no suspect"
    assert audited.locator("#checks td.untested").count() >= 3
    monkeypatch.chdir("sets")
    data = TensorDataset(IMAGES, LABELS)
    exec(
        audited.inner_text(".finding pre"),
        given := {"train_set": data, "val_set": data, "new_model": honest},
    )
    assert len(given["train_set"]) == 45


def test_carriers_can_be_told_apart_found_opened_and_downloaded(audited):
    audited.click(".carriers summary")
    assert audited.locator(".carriers .card").all_text_contents()[:2] == ["b/0.png", "b/1.png"]
    with audited.expect_download() as download:
        audited.click("[download]")
    assert (
        Path(download.value.path()).read_text("utf-8-sig").splitlines()[3]
        == '"b/2.png","patch","class 1"'
    )
    audited.fill("[name=search]", "b/12.png")
    audited.press("[name=search]", "Enter")
    assert audited.inner_text("#image-title") == "b/12.png"
    assert audited.locator("img.carrier").evaluate("x => x.naturalWidth") == 40


def test_mistakes_that_were_not_explained_are_counted(audited):
    audited.select_option("[name=show]", "mistakes")
    assert f"made {4 - len(names(audited))} more mistakes" in audited.inner_text("#hint")


def test_back_from_an_image_leaves_the_comparison_as_it_was(read):
    save("old", 0, HERE, label="cat", true_target=1, true_label="dog")
    save("new", 0, HERE, label="dog")
    page = read("old", "new")
    before = page.inner_text("#comparison")
    assert "1 before, and unknown now" in before
    page.click("#changes .card")
    page.click(".back")
    assert page.inner_text("#comparison") == before


@pytest.mark.parametrize(
    ("weights", "heat", "moved"), [("ab", None, 1), ("aa", None, 0), ("ab", HERE, 0)]
)
def test_evidence_has_moved_only_beyond_the_searchs_noise(weights, heat, moved, read):
    for folder, box, fingerprint in zip(("old", "new"), (HERE, THERE), weights, strict=True):
        warm = torch.zeros(64, 64)
        warm[heat or box] = 1
        save(folder, 0, box, responsibility=warm, origin={"model_sha256": fingerprint})
    assert f"evidence moved on {moved} of 1" in read("old", "new").inner_text("#changes")


def test_a_training_compares_its_epochs_and_keeps_a_shortcut_that_went(read):
    for epoch, model in enumerate([honest, leaning(has_logo), honest]):
        folder = RunFolder(f"sets/{epoch}")
        for number in range(2):
            save(
                folder.path, number, THERE if epoch == 2 else HERE, origin={"image": f"id{number}"}
            )
        record = Record(training={"epoch": epoch, "step": epoch, "started": "once"})
        record.totals["retained"] = {"id0": [0, 1], "id1": [1, 1]}
        folder.save_findings(find_shortcuts(model, IMAGES), record)
        folder.save_record(record)
    page = read()
    assert "A shortcut went." in page.inner_text("#changes")
    assert "evidence moved on 1 of 2" in page.inner_text("#changes")
    assert "first appeared at epoch 1, step 1.\n\nIt is cleared now." in page.inner_text(".earlier")


def test_a_search_keeps_filters_marks_other_runs_and_finds_failures(read):
    save("old", 1, HERE)
    save("new", 10, HERE)
    save("new", 11)
    failure = {"file": "img12.png", "status": "failed", "error": "the file is empty"}
    RunFolder("new").save_record(Record(failures=[failure]))
    page = read("old", "new")
    page.select_option("[name=show]", "one")
    page.fill("[name=search]", "img1")
    assert names(page) == ["img1.png", "img10.png"]
    assert page.locator("#images .note:has-text('Only in old')").count() == 1
    assert "img12.png: the file is empty" in page.inner_text("#hint")


def test_a_pasted_link_shows_the_image(read):
    training(epochs=1)
    page = read()
    link = page.locator("#images .card").first.get_attribute("href")
    page.evaluate("scrollTo(0, 900)")
    page.goto(page.url.partition("#")[0] + link)
    assert page.evaluate("scrollY") == 0 < top(page, "#image-title")


def test_copies_and_folders_of_one_name_are_told_apart(read):
    for number, name in enumerate(["first.png", "copy.png"]):
        save("a/rex-out", number, HERE, name=name, image=noise(1, 64, 64)[0])
    shutil.copytree("a", "b")
    page = read("a/rex-out", "b/rex-out")
    assert page.title() == "REX report: a/rex-out and b/rex-out"
    page.click("#images .card")
    assert page.inner_text("#image-title") == "copy.png"


def test_no_bar_sticks_on_a_phone_held_sideways(read):
    training(epochs=2)
    page = read()
    page.set_viewport_size({"width": 740, "height": 360})
    page.locator("#images .card").last.scroll_into_view_if_needed()
    assert max(top(page, "#bar"), top(page, "#filters")) < -100


def test_what_is_for_review_is_shown_with_its_own_lines(read):
    rex_captum.audit(by_box, defects(), out="sets", num_images=2, **SCALE)
    page = read()
    assert "a shortcut, or the class's real evidence?" in page.inner_text(".finding.review")
    assert ".to_review[0]" in page.inner_text(".finding.review pre")
    assert page.locator("#checks td.confirmed").count() == 0
