"""What the report says."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from models import DATA, noise, set_of, square
from owned import IMAGE, Detector
from PIL import Image

from report.pages import names, save
from rex_captum import REX, REXConfig
from rex_captum.cli import main

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">/*DATA*/ é&=#"


def test_each_class_has_its_figures_and_only_a_real_hotspot_is_named(read):
    for number in range(3):
        luck = {"luck": {"1": [number, 4]}}
        save("sets", number, square(0, 0), target=1, label="tagged", true_target=1, origin=luck)
        capped = REXConfig(max_explanations=2)
        boxes = square(16 * number, 16), square(16 * number, 40)
        save("sets", 3 + number, *boxes, label="plain", true_target=0, config=capped)
    save("sets", 6, label="plain", true_target=1, true_label="tagged")
    page = read()
    tagged, plain = (" ".join(x.split()) for x in page.locator(".class").all_inner_texts())
    assert "accuracy 75% (3 of 4)" in tagged
    assert "count 1.0, area 1.6% luck 25% (3 of 12)" in tagged
    assert "count 1.5 (3 at the limit), area 1.6% luck not measured" in plain
    assert ("Leans on one place" in tagged, "Leans" in plain) == (True, False)
    assert page.locator(".class .crops svg").count() == 9
    assert "not searched for shortcuts" in page.inner_text("#verdict")
    for show, count in {"mistakes": 1, "none": 1, "one": 3, "several": 3, "carriers": 0}.items():
        page.select_option("[name=show]", show)
        assert len(names(page)) == count


def test_findings_come_first_and_a_mistake_shows_both_sides(read):
    sides = set_of(square(0, 0), square(20, 20)), set_of(square(40, 40))
    save(
        "sets",
        0,
        square(0, 0),
        target=1,
        true_target=0,
        true_label="wool",
        name="image 4",
        sides=sides,
        confidences=torch.tensor([0.011]),
    )
    shutil.copy(DATA / "findings-1.npz", "sets/shortcuts.npz")
    page = read()
    assert page.inner_text(".finding p").startswith("silk: a recurring patch")
    assert page.locator(".finding img").count() == 13
    page.click("text=Its 10 carriers")
    page.click(".carriers .card:has-text('image 4')")
    text = page.inner_text("#image")
    assert "class 1, 90% but is wool" in text
    assert "Gives 1.1%, area 1.6%" in text
    assert text.split("What speaks for ")[2].startswith("wool over class 1")
    assert [each.count("Gives") for each in text.split("What speaks")] == [1, 2, 1]


@pytest.mark.parametrize(
    "fill", [torch.full((1, 1, 1, 1), 0.2), torch.rand(1, 3, 64, 64) / 99 + 0.2]
)
def test_the_page_draws_what_the_model_saw(fill, read):
    ring = [(slice(8, 56), slice(8, 40))]
    each = set_of(*ring, image=torch.full((3, 64, 64), 0.8), fill=fill, mean=(0,), std=(1,))
    each.masks[0, 24:40, 16:32] = False
    each.save("sets/a.rex.npz")
    page = read()
    page.click("#images .card")
    shot = Image.open(io.BytesIO(page.locator("[aria-label='What the model saw']").screenshot()))
    seen = np.array(shot.convert("L").resize((16, 16), Image.Resampling.NEAREST))
    assert seen[[4, 8, 8, 12], [6, 6, 13, 6]].tolist() == pytest.approx([204, 51, 51, 204], abs=4)


def test_names_stay_text_and_a_damaged_set_is_named(read):
    save("sets", 0, square(0, 0), name=HOSTILE, label=HOSTILE)
    Path("sets/b.rex.npz").write_bytes(b"half")
    page = read(status=1)
    page.click(".class h3 a")
    assert (names(page), page.input_value("[name=class]")) == ([HOSTILE], HOSTILE)
    assert page.title() == "REX report: sets"
    assert "b.rex.npz is damaged" in page.text_content("#problems")
    Path("sets/0.rex.npz").unlink()
    assert read(status=1).is_visible("text=None of the saved sets could be read")


def test_the_authors_folders_stay_out(read, tmp_path):
    given = ["/home/secret/a/1.png", "/home/secret/b/1.png", "C:\\secret\\2.png", "../secret/3.png"]
    for number, name in enumerate(given):
        save("sets", number, name=name, origin={"model": "/home/secret dir/net.py:build"})
    Path("sets/b.rex.npz").write_bytes(b"half")
    Path("sets/summary.csv").write_text(
        "file,status,error\n/secret/4.png,failed,Permission denied: '/secret/4.png'\n"
    )
    page = read(tmp_path / "sets", status=1)
    assert names(page) == ["2.png", "3.png", "a/1.png", "b/1.png"]
    assert "net.py:build" in page.inner_text("#made")
    text = Path("sets/report.html").read_text("utf-8")
    assert ("secret" in text, tmp_path.name in text) == (False, False)
    assert set_of(name=given[0]).plot().axes[0].texts[0].get_text().startswith("1.png: ")


def test_boxes_signals_and_volumes(read):
    for number, each in enumerate(REX(Detector()).explain_detections(IMAGE)[0]):
        each.save(f"sets/box{number}.rex.npz")
    set_of((slice(9, 40),), size=(300,), image=noise(1, 300)[0]).save("sets/signal.rex.npz")
    set_of(square(0, 0, 0, side=4), size=(8, 9, 10)).save("sets/volume.rex.npz")
    page = read()
    assert page.locator("#images svg").count() == 4
    page.click("#images .card")
    assert page.locator("#image section h2").all_inner_texts() == ["class 2, 98%", "class 5, 90%"]
    assert "% of it outside" in page.inner_text("#image")


def test_a_folder_of_the_released_version_with_its_report(read):
    shutil.copytree(DATA / "folder-0.1.0/out", "sets")
    Path("sets/report.html").write_text(
        '<title>REX report</title><script id="data" type="application/json">'
    )
    page = read()
    assert len(names(page)) == 2
    assert "rex-captum 0.1.0" in page.inner_text("#made")


def test_a_folder_without_sets_is_refused(capsys):
    assert main(["report", "."]) == 1
    assert "no saved sets" in capsys.readouterr().err
