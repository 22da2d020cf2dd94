"""What goes with image files: their class folders, and their masks or boxes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rex_captum.loading.framing import Framing
from rex_captum.loading.image_files import Found
from rex_captum.loading.labels import true_labels
from rex_captum.loading.subject_files import SubjectFiles

PHOTOS = [Path("photos/cats/é 1.jpg"), Path("photos/dogs/é 1.jpg"), Path("photos/dogs/2.jpg")]
HEADING = "file,left,top,right,bottom"


@pytest.mark.parametrize(
    ("folders", "names", "classes"),
    [
        (["cats", "dogs"], ["dog", "cat"], [1, 0]),
        (["Daisies", "foxes", "horse"], ["horses", "fox", "daisy"], [2, 1, 0]),
        (["glass", "glasses"], ["glasses", "glass"], [1, 0]),
        (["hunde", "katzen"], ["cat", "dog"], []),
        (["n0144", "n0153"], ["tench", "goldfish"], [0, 1]),
        (["cats", "dogs"], ["LABEL_0", "LABEL_1"], [0, 1]),
        (["cats", "dogs"], None, [0, 1]),
    ],
)
def test_a_folder_gets_its_own_class_or_none(folders, names, classes):
    files = [Path("photos", each, "1.jpg") for each in folders]
    assert [
        at
        for at, _ in true_labels(
            Found(dict(zip(files, files, strict=True))), ["photos"], names, len(folders)
        ).values()
    ] == classes


def subjects(path):
    """The model sees the right half of each photo."""
    return SubjectFiles(Path(path), PHOTOS, lambda _: Framing((200, 100), (100, 0, 200, 100), 1))


def assert_is_top_left_quarter(mask):
    assert mask[:128, :128].all()
    assert mask.mean() == 0.25


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"{HEADING}\ndogs/é 1.jpg,0,0,150,50\n", "utf-8"),
        (f'{HEADING}\r\n"dogs\\é 1.jpg", 0, 0, 150, 50\r\n,,,,\r\n', "utf-8-sig"),
        ("Left;Top;Right;Bottom;File\n0;0;150,0;50;photos/dogs/é 1.jpg", "utf-16"),
        (f"{HEADING}\ndogs/é 1,0,0,120,50\ndogs/é 1,120,0,150,50", "utf-8"),
    ],
)
def test_boxes_follow_the_models_crop(text, encoding):
    Path("boxes.csv").write_text(text, encoding, newline="")
    found = subjects("boxes.csv")
    assert (found[0], found[2]) == (None, None)
    assert_is_top_left_quarter(found[1])


@pytest.mark.parametrize("kind", ["ones", "white", "cut-out"])
def test_masks_of_any_size_and_depth(kind):
    levels = np.zeros((50, 100), np.uint8)
    levels[:25, :75] = 1 if kind == "ones" else 255
    picture = Image.fromarray(np.dstack([0 * levels, levels]) if kind == "cut-out" else levels)
    Path("masks").mkdir()
    picture.save("masks/2.png")
    assert_is_top_left_quarter(subjects("masks")[2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.jpg,0,0,9,9", "needs a heading"),
        (f"{HEADING}\n2.jpg,0.1,0.1,0.6,0.7", "row 2.*in pixels"),
        (f"{HEADING}\né 1.jpg,0,0,9,9", "cannot be told"),
        (f"{HEADING}\nother.jpg,0,0,9,9", "names none"),
    ],
)
def test_boxes_that_could_be_misread_are_refused(text, message):
    Path("boxes.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        subjects("boxes.csv")
