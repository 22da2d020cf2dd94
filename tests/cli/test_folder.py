"""What an output folder keeps, as files move and models change."""

import csv
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from models import DATA, set_of
from PIL import Image

from rex_captum import ExplanationSet
from rex_captum.cli import main
from rex_captum.folder import RunFolder

MODEL = "--model net.py:build --size 16 --mean 0 0 0 --std 1 --class-names names.txt --out out"
BOTH = {"photos/green.png": "green", "photos/red.png": "red"}


@pytest.fixture(autouse=True)
def project(scratch_folder):
    """Its model names the brightest channel, and has no weights to see."""
    unwanted = shutil.ignore_patterns("out", "empty.png")
    shutil.copytree(DATA / "folder-0.1.0", ".", ignore=unwanted, dirs_exist_ok=True)


@pytest.fixture
def explain(capsys):
    def explain(words="photos", status=0):
        assert main(["explain", *MODEL.split(), *words.split()]) == status
        return "".join(capsys.readouterr())

    return explain


def labels():
    """By file, as the summary has them. Its rows and the saved sets must agree."""
    with open("out/summary.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    saved = {path.name: ExplanationSet.load(path).name for path in Path("out").glob("*.npz")}
    assert saved == {row["result"]: row["file"] for row in rows if row["result"]}
    assert len(list(Path("out").glob("*.rex.png"))) == len(saved)
    assert len({row["file"] for row in rows}) == len(rows)
    return {row["file"]: row["label"] or row["status"] for row in rows}


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def with_forward(body):
    code = Path("net.py").read_text()
    Path("net.py").write_text(
        code.replace("        return float", f"        {body}\n        return float")
    )


def test_a_folder_of_the_first_release_goes_on(explain, monkeypatch):
    shutil.copytree(DATA / "folder-0.1.0/out", "out")
    assert main(["report", "out"]) == 0
    assert "photos/empty.png: the file is empty" in Path("out/report.html").read_text()
    assert "0 explained, 2 already done" in explain()
    assert labels() == BOTH | {"photos/empty.png": "failed"}
    shutil.rmtree("out")
    shutil.copytree(DATA / "folder-0.1.0/out", "out")
    monkeypatch.setenv("GAIN", "2")
    assert "another model" in explain(status=1)


def test_moved_and_renamed_files_keep_their_results(explain):
    Path("photos/bad.png").touch()
    explain(status=1)
    Path("photos").rename("moved")
    for old, new in (("red", "spare"), ("green", "red"), ("spare", "green")):
        Path(f"moved/{old}.png").rename(f"moved/{new}.png")
    assert "0 explained, 2 already done" in explain("moved", 1)
    expected = {"moved/red.png": "green", "moved/green.png": "red", "moved/bad.png": "failed"}
    assert labels() == expected


def test_copies_get_a_row_each_from_any_working_directory(explain, monkeypatch):
    explain()
    shutil.copytree("photos", "deeper/copies")
    with monkeypatch.context() as patch:
        patch.chdir("deeper")
        elsewhere = "copies --model ../net.py:build --class-names ../names.txt --out ../out"
        assert "0 explained, 2 already done" in explain(elsewhere)
    assert labels() == BOTH | {"copies/green.png": "green", "copies/red.png": "red"}


def test_a_failure_stays_until_its_file_works(explain):
    Path("=late.png").touch()
    explain("=late.png", 1)
    explain()
    assert labels() == BOTH | {"'=late.png": "failed"}
    shutil.copy("photos/red.png", "=late.png")
    explain("=late.png")
    assert "failed" not in Path("out/summary.csv").read_text("utf-8")


def test_links_are_followed_but_not_in_circles(explain):
    Path("far").mkdir()
    Path("photos/red.png").rename("far/red.png")
    shutil.copy("far/red.png", "unrelated.png")
    links = {"near": "../far", "same": ".", "up": "..", "gone": "nowhere", "self.png": "self.png"}
    for name, target in links.items():
        Path("photos", name).symlink_to(target)
    assert "photos/gone: the link leads to no file" in explain(status=1)
    failed = {"photos/gone": "failed", "photos/self.png": "failed"}
    assert labels() == {"photos/green.png": "green", "photos/near/red.png": "red"} | failed


def test_an_unreadable_folder_is_named_until_it_opens(explain, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    Path("photos/private").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert "photos/private: the folder cannot be read" in explain(status=1)
    assert labels() == BOTH | {"photos/private": "failed"}
    explain()
    assert labels() == BOTH


def test_the_image_that_the_model_fails_on_is_one_row(explain):
    with_forward("assert images[:, 1].max() == 0, 'too green'")  # as all made-up images are
    assert "green.png: the model fails on this image: too green" in explain(status=1)
    assert labels() == BOTH | {"photos/green.png": "failed"}


def test_unseen_weights_are_told_by_their_answers(explain, monkeypatch):
    explain()
    monkeypatch.setenv("GAIN", "4.001")  # as another device would round
    assert "2 already done" in explain()
    monkeypatch.setenv("GAIN", "4.2")
    assert "another model" in explain(status=1)


def test_the_settings_that_differ_are_named(explain):
    explain()
    said = explain("photos --seed 3 --removal blur --batch-size 2", 1)
    assert "(seed was 0, is 3; removal was flat, is blur)" in said


def test_the_range_counts_for_the_files_that_it_scales(explain):
    Image.fromarray(np.eye(16, dtype="u2") * 1000).save("photos/scan.png")
    assert "--pixel_range" in explain(status=1)
    assert "1 explained, 2 already done" in explain("photos --pixel-range 1023")
    assert "3 already done" in explain("photos --pixel-range 0 1023")
    assert "pixel_range was" in explain("photos --pixel-range 4095", 1)
    assert "pixel_range was" in explain(status=1)


def test_overwrite_redoes_the_work_and_leaves_one_model(explain, monkeypatch):
    explain()
    assert "1 explained, 0 already done" in explain("photos/red.png --overwrite")
    assert labels() == BOTH
    main(["report", "out"])
    monkeypatch.setenv("GAIN", "9")
    assert "Removed 2 earlier results" in explain("photos/red.png --overwrite")
    assert labels() == {"photos/red.png": "red"}
    assert not Path("out/report.html").exists()


@pytest.mark.parametrize("fault", ["1 / 0", "assert not (images[:, 2].sum() == 0 < images.sum())"])
def test_a_model_that_works_on_no_image_loses_nothing(fault, explain):
    explain()
    before = contents()
    with_forward(fault)
    assert "model fails" in explain("photos --overwrite", 1)
    assert contents() == before


@pytest.mark.parametrize("pattern", ["summary.csv", "red*.png", "red*.npz"])
def test_a_users_file_with_one_of_our_names_stays(pattern, explain):
    explain()
    path = next(Path("out").glob(pattern))
    shutil.rmtree("out")
    path.parent.mkdir()
    path.write_text("result,notes\n")
    assert "not ours" in explain("photos --overwrite", 1)
    assert path.read_text() == "result,notes\n"


def test_a_users_own_set_and_report_stay(explain, capsys):
    explain()
    for name in ("report.html", ".mine.partial"):
        Path("out", name).write_text("mine")
    explain("photos --seed 1 --overwrite")
    assert main(["report", "out"]) == 1
    assert "report.html is not ours" in capsys.readouterr().err
    set_of().save("out/mine.rex.npz")
    before = contents()
    assert "mine.rex.npz is not ours" in explain("photos --overwrite", 1)
    assert contents() == before
    assert before["report.html"] == before[".mine.partial"] == b"mine"


def test_a_damaged_result_is_redone_on_request_and_a_lost_picture_at_once(explain):
    explain()
    next(Path("out").glob("green*.png")).unlink()
    assert "2 already done" in explain()
    assert labels() == BOTH
    os.truncate(next(Path("out").glob("red*.npz")), 99)
    assert "--overwrite" in explain(status=1)
    explain("photos --overwrite")
    assert labels() == BOTH


def test_a_second_run_at_once_is_refused(explain):
    with RunFolder("out").locked():
        assert "Another run" in explain(status=1)
        assert "Another run" in explain(status=1)
    explain()
    assert labels() == BOTH


def test_a_folder_chooses_each_fill_once(explain, monkeypatch):
    monkeypatch.setattr("rex_captum.methods.searches.LARGE_AREA", 2)  # so no second fill is tried
    explain()
    (path,) = Path("out").glob("red*.npz")
    red = ExplanationSet.load(path)
    replace(red, fill=torch.full_like(red.fill, 1.125)).save(path)  # as no measuring would choose
    with Image.open("photos/red.png") as image:
        image.rotate(90).save("photos/turned.png")
    explain()
    assert ExplanationSet.load(next(Path("out").glob("turned*.npz"))).flat_fill == 1.125
