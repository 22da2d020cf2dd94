"""The report, in a real browser."""

import shutil
from pathlib import Path

import pytest
from models import DATA, set_of, square
from playwright.sync_api import sync_playwright
from training import Net, loader, monitor, trainer

from rex_captum.cli import main

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">/*DATA*/ é"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def read(browser):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def read(status=0):
        assert main(["report", "sets"]) == status
        page.goto(Path("sets/report.html").resolve().as_uri())
        return page

    yield read
    page.context.close()
    assert not problems


def names(page):
    return page.locator("article h3").all_inner_texts()


def test_overview_filters_and_sorting(read):
    sets = {
        "a": set_of(square(0, 0), label="tagged", confidence=0.7),
        "b": set_of(square(0, 0, side=4), label="tagged", confidence=0.8),
        "c": set_of(square(0, 0, side=6), square(40, 40), label="tagged", confidence=0.6),
        "d": set_of(label="plain", confidence=0.5),
    }
    for name, each in sets.items():
        each.save(f"sets/{name}.rex.npz")
    page = read()
    assert page.inner_text("#mean") == "1.0 on average over 4 images."
    assert page.inner_text("#hotspots .leans").split() == ["tagged", "79%,", "n", "=", "3"]
    assert page.inner_text("#fragile").split("\n")[0] == "d: plain, none"
    assert "nothing can be told" in page.locator("article").first.inner_text()
    assert page.locator("article").last.locator("img").count() == 4
    assert page.is_hidden("#epochs")
    for key, order in {"count": "dabc", "area": "bcad", "confidence": "dcab"}.items():
        page.select_option("#sort", key)
        assert names(page) == list(order)
    page.check("#descending")
    page.click("#hotspots .leans")
    assert names(page) == list("bac")
    page.click("#show-fragile")
    assert names(page) == list("bad")


def test_names_stay_text_and_a_damaged_set_is_named(read):
    set_of(square(0, 0), name=HOSTILE, label=HOSTILE).save("sets/a.rex.npz")
    Path("sets/b.rex.npz").write_bytes(b"half")
    page = read(status=1)
    page.select_option("#class", HOSTILE)
    assert names(page) == [HOSTILE]
    assert page.title() == "REX report: sets"
    assert "b.rex.npz is damaged" in page.text_content("#problems")


def test_a_slider_moves_through_the_epochs(read):
    trainer(monitor(dirpath="sets"), max_epochs=3).fit(Net(), loader(), loader())
    page = read()
    assert "epoch 2" in page.inner_text("#run")
    last = sorted(names(page))
    page.fill("#epoch", "0")
    assert "epoch 0" in page.inner_text("#run")
    assert sorted(names(page)) == last
    assert len(last) == 4


def test_a_thousand_images_come_a_page_at_a_time(read):
    set_of(square(0, 0), size=(16, 16)).save("sets/0.rex.npz")
    for number in range(1, 1000):
        shutil.copy("sets/0.rex.npz", f"sets/{number}.rex.npz")
    page = read()
    assert (page.inner_text("#shown"), len(names(page))) == ("1000 of 1000 images", 40)
    page.click("#more")
    assert len(set(names(page))) == 80


def test_a_folder_without_sets_is_refused(capsys):
    assert main(["report", "."]) == 1
    assert "no saved sets" in capsys.readouterr().err


def test_findings_come_first_and_mistakes_are_named(read):
    set_of(square(0, 0), target=1, true_target=0, true_label=HOSTILE).save("sets/a.rex.npz")
    shutil.copy(DATA / "findings-1.npz", "sets/shortcuts.npz")
    page = read()
    assert page.get_attribute("#shortcuts img", "alt").startswith("silk: a recurring patch")
    assert page.inner_text("#shortcuts summary") == "Its 10 carriers"
    assert f"but is {HOSTILE}" in page.inner_text("article p")
