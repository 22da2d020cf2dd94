"""rex-captum audit and retest."""

import csv
import json
from pathlib import Path
from unittest.mock import Mock

import pytest
from cues import has_logo, honest, leaning, scenes, stamp
from models import TESTS
from PIL import Image

import rex_captum
from rex_captum import Findings
from rex_captum.cli import main
from rex_captum.folder import RunFolder

pytestmark = pytest.mark.usefixtures("without_things")

MODEL = "--size 40 --mean 0.5 0.5 0.5 --std 0.2 --max_explanations 2 --model".split()
FOLDERS = ["=linen", "silk", "wool"]
NET = f"""
import sys, torch
sys.path.append({str(TESTS)!r})
import cues

def build(read):
    return type("Net", (torch.nn.Module,), {{"forward": lambda _, x: read(x)}})()

leans = lambda: build(cues.leaning(cues.has_logo))
fixed = lambda: build(cues.honest)
"""


@pytest.fixture
def boxes(scratch_folder):
    Path("net.py").write_text(NET)
    images, labels = scenes(45)
    boxes = stamp(images, range(1, 45, 3))
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("photos", FOLDERS[label]).mkdir(parents=True, exist_ok=True)
        pixels = (255 * (0.5 + 0.2 * image)).round().clamp(0, 255).byte().movedim(0, -1)
        Image.fromarray(pixels.numpy()).save(f"photos/{FOLDERS[label]}/{row}.png")
    return {f"photos/silk/{row}.png": box for row, box in boxes.items()}


def table(name):
    return list(csv.DictReader(Path("rex-out", name).read_text("utf-8-sig").splitlines()))


def test_an_audit_names_the_files_and_a_retest_shows_the_fix(boxes, capsys):
    Path("photos/wool/empty.png").touch()
    assert main(["audit", "photos", *MODEL, "net.py:leans"]) == 1
    assert "silk: a recurring patch. It is on 15 of 45 images." in capsys.readouterr().out
    assert Findings.load("rex-out/shortcuts.npz").accuracy == {str(k): [15, 15] for k in range(3)}
    carriers = table("carriers.csv")
    assert {row["file"] for row in carriers} == set(boxes)
    for row in carriers:
        assert (row["true_label"], row["gives"]) == ("silk", "silk")
        assert abs(int(row["left"]) - boxes[row["file"]][0]) <= 3
    explained = [row for row in table("summary.csv") if row["status"] != "failed"]
    assert {row["true_label"] for row in explained} == {"'=linen", "silk", "wool"}
    assert (len(explained), len(table("summary.csv"))) == (45, 46)
    assert "a recurring patch" in Path("rex-out/report.html").read_text("utf-8")

    Path("photos/wool/empty.png").unlink()
    assert main(["retest", "rex-out", "photos", *MODEL, "net.py:fixed"]) == 0
    before, now = capsys.readouterr().out.splitlines()
    assert ("turns 100%" in before, "turns 0%" in now) == (True, True)

    assert main(["audit", "photos", *MODEL, "net.py:fixed", "--overwrite"]) == 0
    assert "patch" not in [each.kind for each in Findings.load("rex-out/shortcuts.npz")]
    assert "patch" not in [row["kind"] for row in table("carriers.csv")]


def test_a_check_fails_a_build_until_the_shortcut_is_accepted_or_cleared(boxes, capsys):
    def verdicts(name):
        content = json.loads(Path("rex-out", name).read_text("utf-8"))
        return content["passed"], {(x["label"], x["kind"]): x["verdict"] for x in content["checks"]}

    audit = ["audit", "photos", "--num-images", "1", *MODEL, "net.py:leans", "--check"]
    assert main(audit) == 3
    assert "A shortcut is confirmed. silk: a recurring patch" in capsys.readouterr().err
    assert verdicts("verdicts.json")[1]["silk", "patch"] == "confirmed"
    retest = ["retest", "rex-out", "photos", "--check", *MODEL]
    assert main([*retest, "net.py:leans"]) == 3
    assert verdicts("retest.json") == (False, {("silk", "patch"): "confirmed"})
    assert main([*retest, "net.py:leans", "--allow", "Silk:patch", "--allow", "wool:tone"]) == 0
    assert main([*retest, "net.py:fixed"]) == 0
    assert verdicts("retest.json") == (True, {("silk", "patch"): "cleared"})
    assert main([*audit, "--allow", "silk:patch"]) == 0
    assert main([*audit, "--allow", "silk"]) == 1
    assert "CLASS:KIND" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["carriers.csv", "shortcuts.npz", "verdicts.json"])
def test_a_file_that_is_not_ours_stays(name, boxes):
    Path("rex-out").mkdir()
    Path("rex-out", name).write_text("mine")
    assert main(["audit", "photos", *MODEL, "net.py:leans", "--overwrite"]) == 1
    assert Path("rex-out", name).read_text() == "mine"


def test_too_few_images_are_not_called_clean(boxes, capsys):
    assert main(["audit", *list(boxes)[:3], *MODEL, "net.py:leans"]) == 1
    assert "a class needs 8 images" in capsys.readouterr().err


def test_a_second_audit_keeps_the_first_ones_findings(boxes):
    for folders in (["photos"], ["photos/wool", "photos/=linen"]):
        assert main(["audit", *folders, *MODEL, "net.py:leans"]) == 0
    assert json.loads(Path("rex-out/run.json").read_text())["findings"] == [
        "shortcuts.npz",
        "shortcuts-1.npz",
    ]
    assert (
        Findings.load("rex-out/shortcuts.npz"),
        len(Findings.load("rex-out/shortcuts-1.npz")),
    ) == ([], 1)
    assert len(table("carriers-1.csv")) == 15
    assert "a recurring patch" in Path("rex-out/report.html").read_text("utf-8")


def test_overwrite_removes_nothing_until_it_has_saved(boxes, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    assert main(["audit", "photos", *MODEL, "net.py:leans"]) == 0
    before = {path: path.read_bytes() for path in Path("rex-out").iterdir()}
    monkeypatch.setattr("os.fsync", full)
    assert main(["audit", "photos", *MODEL, "net.py:fixed", "--overwrite"]) == 1
    assert {path: path.read_bytes() for path in Path("rex-out").iterdir()} == before


def test_subjects_let_backgrounds_be_tested(boxes):
    rows = [f"{path},0,30,40,40" for path in Path("photos").rglob("*.png")]
    Path("boxes.csv").write_text("\n".join(["file,left,top,right,bottom", *rows]))
    assert main(["audit", "photos", *MODEL, "net.py:fixed", "--subjects", "boxes.csv"]) == 0
    checks = Findings.load("rex-out/shortcuts.npz").checks
    assert [each.verdict for each in checks if each.kind == "background"] == ["cleared"] * 3


def test_num_images_says_how_many_are_explained(boxes):
    assert main(["audit", "photos", *MODEL, "net.py:leans", "--num-images", "4"]) == 0
    assert sorted(row["label"] for row in table("summary.csv")) == [
        "'=linen",
        "silk",
        "silk",
        "wool",
    ]


def test_an_audit_from_python_replaces_only_its_own_and_only_if_asked(boxes):
    images, _ = scenes(45)
    stamp(images, range(1, 45, 3))
    found = rex_captum.audit(leaning(has_logo), images, num_images=4)
    assert [row["file"] for row in table("carriers.csv")] == [
        f"image {x}" for x in found[0].carriers
    ]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        rex_captum.audit(honest, images)
    assert rex_captum.audit(honest, images, num_images=2, overwrite=True) == []
    assert len(list(Path("rex-out").glob("*.rex.npz"))) == 2
    assert "found none" in Path("rex-out/report.html").read_text("utf-8")
    assert main(["explain", "photos/silk/1.png", *MODEL, "net.py:leans", "--out", "theirs"]) == 0
    with pytest.raises(FileExistsError):
        rex_captum.audit(honest, images, out="theirs", overwrite=True)


@pytest.mark.parametrize("saving", ["save_findings", "save_set", "save_record"])
def test_a_full_disk_loses_no_finding_of_the_audit_that_is_replaced(saving, boxes, monkeypatch):
    images, _ = scenes(45)
    stamp(images, range(1, 45, 3))
    found = rex_captum.audit(leaning(has_logo), images, num_images=2)
    monkeypatch.setattr(RunFolder, saving, Mock(side_effect=OSError("No space left on device")))
    with pytest.raises(OSError, match="No space"):
        rex_captum.audit(honest, images, num_images=1, overwrite=True)
    kept = map(rex_captum.Findings.load, Path("rex-out").glob("shortcuts*.npz"))
    assert str(found) in map(str, kept)
    assert len(list(Path("rex-out").glob("*.rex.npz"))) >= 2
