"""Two models, and folders that hold two runs."""

import shutil
from pathlib import Path

import pytest
from models import DATA, square
from training import Net, loader, monitor, trainer

from report.pages import names, save, training
from rex_captum import Findings
from rex_captum.folder import RunFolder
from rex_captum.shortcuts import Check
from rex_captum.storage import Record


def runs(page):
    return page.locator("[name=run] option").all_text_contents()


def test_two_folders_lead_with_what_changed(read):
    here, there = square(0, 0), square(40, 40)
    for number in range(4):
        save("old", number, here, label="cat")
    save("new", 0, here, there, label="Cat, tabby", name="renamed.png")
    save("new", 1, there, label="cat")
    save("new", 2, here, label="dog")
    save("new", 9, here, label="dog", name="img3.png")
    shutil.copy(DATA / "findings-1.npz", "old/shortcuts.npz")
    Findings([], 4, 2, 2).save("new/shortcuts.npz")
    page = read("old", "new")
    text = page.inner_text("#overview section")
    assert "tested again. silk: a recurring patch" in text
    assert "The label changed on 1 of 3 images" in text
    assert "2 are in only one" in text
    assert names(page, "#changes") == [
        f"{run}: img{k}.png" for k in (2, 1) for run in ("old", "new")
    ]
    page.select_option("[name=run]", label="old")
    assert "A shortcut came." in page.inner_text("#changes")
    page.click("#changes .card")
    assert sorted(names(page, "#timeline")) == ["new", "old"]


def test_evidence_is_compared_in_the_photo_and_not_in_each_models_crop(read):
    for folder, shown, box in (
        ("a", [0, 0, 200, 100], square(0, 32)),
        ("b", [100, 0, 200, 100], square(0, 0)),
    ):
        framing = {"size": [200, 100], "shown": shown, "orientation": 1}
        save(folder, ord(folder), box, origin={"image_sha256": "same", "framing": framing})
    assert "evidence moved on 0 of 1 image" in read("a", "b").inner_text("#changes")


@pytest.mark.parametrize(
    ("folders", "suffix", "named"),
    [
        (("sets/a", "sets/b"), "", ["a", "b"]),
        (("sets", "sets"), "-v1", ["sets, run 1", "sets, run 2"]),
    ],
)
def test_two_trainings_of_the_released_version_are_two_runs(folders, suffix, named, read):
    training(folders[0], images=2)
    training(folders[1], images=2, suffix=suffix)
    page = read()
    assert (runs(page), page.get_attribute("[name=epoch]", "max")) == (named, "2")


def test_a_longer_training_in_the_same_folder_keeps_its_epochs_and_a_resumed_one_goes_on(read):
    first = trainer(monitor(dirpath="sets"), max_epochs=1)
    first.fit(Net(), loader(), loader())
    first.save_checkpoint("first.ckpt")
    longer = trainer(monitor(dirpath="sets", every_n_epochs=1), max_epochs=3)
    longer.fit(Net(), loader(), loader())
    trainer(monitor(dirpath="sets")).fit(Net(), loader(), loader(), ckpt_path="first.ckpt")
    page = read()
    assert (len(runs(page)), page.get_attribute("[name=epoch]", "max")) == (2, "2")
    assert "of 5" in page.inner_text("#classes")  # accuracy is over the loader, and not the sample
    page.select_option("[name=run]", "0")
    assert page.get_attribute("[name=epoch]", "max") == "1"
    assert "Net" in page.inner_text("#made")
    assert not Path("comparison.html").exists()


@pytest.mark.parametrize(
    ("verdict", "flips", "said"),
    [
        ("cleared", 0, "A shortcut went."),
        ("no_suspect", None, "was not tested again"),
        ("untested", 0.2, "was not tested again"),
        (None, None, "are missing"),
    ],
)
def test_a_shortcut_went_only_if_it_was_cleared(verdict, flips, said, read):
    for folder in ("old", "new"):
        save(folder, 0, square(0, 0))
        RunFolder(folder).save_record(Record(findings=["shortcuts.npz"]))
    shutil.copy(DATA / "findings-1.npz", "old/shortcuts.npz")
    if verdict:
        check = Check("patch", 1, "silk", True, verdict, "of a test", flips, flips)
        Findings([], 4, 2, 2, checks=[check]).save("new/shortcuts.npz")
    assert said in read("old", "new", status=int(not verdict)).inner_text("#changes")


def test_folders_without_a_record_keep_their_totals_and_failures(read):
    shutil.copytree(DATA / "folder-0.2.0.dev0", "sets")
    record = RunFolder("sets/training/rex-fit-epoch=000-step=5").load_record()
    assert (record.training["step"], bool(record.totals["accuracy"])) == (5, True)
    assert [each["file"] for each in RunFolder("sets/out").load_record().failures] == [
        "photos/empty.png"
    ]
    assert runs(read()) == ["out", "training"]
