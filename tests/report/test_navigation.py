"""Links, Back, search, and following an image."""

import pytest
from models import square

from report.pages import back, names, save, top, training

CARD = '#images .card[title="img{}.png"]'


def slide(page, epoch):
    page.focus("[name=epoch]")
    page.keyboard.press("Home")
    for _ in range(epoch):
        page.keyboard.press("ArrowRight")


def test_the_address_holds_the_view(read):
    training(images=10)
    page = read()

    def view():
        controls = [page.input_value(f"[name={name}]") for name in ("epoch", "class")]
        return (*controls, page.inner_text("#snapshot"), len(names(page)))

    slide(page, 0)
    page.select_option("[name=class]", "cat")
    chosen, address = ("0", "cat", "epoch 0, step 0", 5), page.url
    assert view() == chosen
    back(page)
    assert view() == ("0", "", "epoch 0, step 0", 10)
    back(page)
    assert view() == ("2", "", "epoch 2, step 20", 10)
    back(page, -2)
    assert view() == chosen
    page.reload()
    assert view() == chosen
    page = page.context.new_page()
    page.goto(address)
    assert view() == chosen
    assert 0 < top(page, "#images") < 300
    page.evaluate("location.hash = 'run=9&epoch=x&image=gone&sort=constructor'")
    page.wait_for_selector("text=no such image")


def test_an_image_is_followed_through_the_epochs_and_its_change_of_label(read):
    training(images=10)
    page = read()
    page.select_option("[name=class]", "cat")
    page.click(CARD.format(7))
    assert page.inner_text("#image-title") == "img7.png"
    assert page.locator("#image .tiles figure").count() == 3 + 21 % 4
    epochs = page.locator("#timeline .card").all_inner_texts()
    assert ["dog" in each for each in epochs] == [True, True, False]
    assert ["label changed" in each for each in epochs] == [False, False, True]
    slide(page, 0)
    assert page.inner_text("#image section h2") == "dog, 90%"
    page.locator("#timeline .card").last.click()
    page.click(".back")
    assert page.evaluate("document.activeElement.title") == "img7.png"
    assert len(names(page)) == 6


@pytest.mark.parametrize("sort", ["", "count"])
def test_the_slider_keeps_an_image_in_view_and_a_new_order_starts_at_its_top(sort, read):
    training()
    page = read()
    page.select_option("[name=sort]", sort)
    page.locator(CARD.format(30)).evaluate("x => x.scrollIntoView({block: 'center'})")
    page.hover(CARD.format(30))
    before = top(page, CARD.format(30))
    slide(page, 0)
    assert top(page, CARD.format(30)) == pytest.approx(before, abs=2)
    assert 0 <= top(page, "[name=epoch]") < 60
    page.select_option("[name=order]", "falling")
    assert top(page, "#filters") < top(page, "#images .card") < 200


def test_every_image_is_in_the_page_and_in_print(read):
    training(epochs=1, images=320)
    page = read()
    assert (page.inner_text("#shown"), len(names(page))) == ("320 of 320 images", 320)
    assert page.locator("#images svg").count() < 320
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#images svg").count() == 320


def test_search_covers_all_epochs_and_keeps_the_filters(read):
    training(images=14)
    save(
        "sets/rex-fit-epoch=000", 100, origin={"run": "rex", "stage": "fit", "epoch": 0, "step": 0}
    )
    page = read()
    page.fill("[name=search]", "IMG10")
    assert names(page) == ["img10.png", "img100.png"]
    page.fill("[name=search]", "")
    page.select_option("[name=class]", "cat")
    page.locator("[name=search]").press_sequentially("IMG10")
    assert names(page) == ["img10.png"]
    page.locator("[name=search]").press_sequentially("x")
    assert "No image fits" in page.inner_text("#hint")
    back(page)
    assert (page.input_value("[name=search]"), len(names(page))) == ("", 8)


def test_names_sort_as_people_count(read):
    given = ["z/img1.png", "IMG2.png", "b/img3.png", "a/Img10.png"]
    for number, name in enumerate(given[::-1]):
        save("sets", number, square(0, 0, side=4 + number), name=name, confidence=0.1 * number)
    page = read()
    assert names(page) == given
    for key in ("area", "confidence"):
        page.select_option("[name=sort]", key)
        assert names(page) == given[::-1]


def test_focus_follows_a_class_chosen_by_keyboard(read):
    training(epochs=1, images=30)
    page = read()
    page.focus("#classes a >> text=dog")
    page.keyboard.press("Enter")
    assert 0 <= top(page, ":focus") < 200
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text(":focus") == "img1.png"


def test_on_a_phone(read):
    training(images=8)
    page = read()
    page.set_viewport_size({"width": 390, "height": 800})
    tops = [top(page, CARD.format(number)) for number in range(3)]
    assert tops[0] == tops[1] < tops[2] < tops[0] + 300
    heights = page.locator("select:visible, input:visible").evaluate_all(
        "x => x.map(e => e.offsetHeight)"
    )
    assert min(heights) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
