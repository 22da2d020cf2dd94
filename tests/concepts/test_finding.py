import json

import numpy as np
import pytest
import torch
from models import set_of
from torch.utils.data import DataLoader, TensorDataset

from rex_captum import (
    REX,
    Concept,
    Concepts,
    REXConfig,
    find_concepts,
    find_shortcuts,
    group_concepts,
)
from rex_captum.concepts import dino, looks

from .things import NAMES, by_colour, colours_of, labelled, squares


@pytest.fixture(scope="module")
def concepts():
    return find_concepts(by_colour, labelled(), class_names=NAMES)


def test_each_thing_that_gives_a_class_is_one_concept(concepts):
    places = squares()[2]
    found = [(each.target, each.label, colours_of(each, places)) for each in concepts]
    assert found == [(1, "red or green", {0}), (1, "red or green", {1}), (2, "blue", {2})]
    assert [concepts[0].share, concepts[2].share] == [1, 1]
    assert 0.3 < concepts[1].share < 0.7
    assert "red or green rests on 2 kinds of evidence. No group fits 0 of" in str(concepts)
    assert "plain colour and texture: the images are no photos of 64 pixels" in str(concepts)


def test_every_member_gives_its_class_alone():
    sets = REX(by_colour).explain(squares(24)[0])
    for concept in group_concepts(sets):
        areas = [mask.float().mean() for _, mask in concept.members]
        assert concept.area == pytest.approx(np.median(areas))
        shown = [sets[index].image.where(mask, sets[index].fill) for index, mask in concept.members]
        assert by_colour(torch.cat(shown)).argmax(1).eq(concept.target).all()


def test_rare_mistakes_are_searched_and_laid_to_their_concept():
    images, labels, places = squares(90)
    images[[0, 3]] = images[[1, 4]].where(
        ~places[[1, 4], :1], torch.tensor([0.0, 1, 0])[:, None, None]
    )
    found = find_concepts(by_colour, TensorDataset(images, labels), classes=[1], per_class=16)
    assert [(each.number, each.mistakes) for each in found] == [(1, 0), (2, 2)]
    assert "in 2 of 2 mistakes" in str(found[1])
    assert found[1].strip().captions.count("really class 2") == 2


def test_without_labels_no_count_of_mistakes_is_given():
    (concept,) = find_concepts(by_colour, squares()[0], classes=[2], per_class=6)
    assert (concept.mistakes, concept.tally.searched) == (None, 6)
    assert "mistake" not in str(concept)


def test_a_shuffling_loader_and_channels_last_give_the_same(concepts):
    images, labels, _ = squares()
    loader = DataLoader(TensorDataset(images.movedim(1, 3), labels), 7, shuffle=True)
    config = REXConfig(channel_axis=-1)
    (blue,) = find_concepts(lambda x: by_colour(x.movedim(3, 1)), loader, config, classes=[2])
    assert {index for index, _ in blue.members} == {index for index, _ in concepts[2].members}


def test_sets_are_grouped_without_the_model():
    images, _, places = squares(24)
    sets = REX(by_colour).explain(images)
    assert [colours_of(each, places) for each in group_concepts(sets)] == [{0}, {1}, {2}]
    assert group_concepts([*sets, *sets]).classes == group_concepts(sets).classes
    assert "Left out, class 1, class 2: a class needs 4" in str(group_concepts(sets[:3]))


def test_a_whole_image_is_no_member():
    images = squares(12)[0][::3]
    whole = [set_of((slice(None),) * 2, image=torch.rand(3, 64, 64), target=2) for _ in range(4)]
    (tally,) = group_concepts([*(sets := REX(by_colour).explain(images)), *whole]).classes
    assert (tally.searched, tally.explained, tally.explanations) == (8, 4, sum(map(len, sets)))


def test_what_is_left_out_is_named(monkeypatch):
    monkeypatch.setattr("rex_captum.concept_search.BUDGET", 6)
    found = find_concepts(by_colour, labelled(), per_class=6, class_names=NAMES)
    assert {each.target for each in found} == {1}
    assert "Left out, blue: the budget is" in str(found)
    none = find_concepts(by_colour, labelled(), classes=[0], class_names=NAMES)
    assert "No class could be grouped.\nLeft out, nothing: the model gives it to under" in str(none)
    assert none.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_large_dataset_is_read_only_until_there_is_enough():
    images, read = squares(12)[0], []

    class Many(torch.utils.data.Dataset):
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            read.append(index)
            return images[index % 12] + 1e-7 * index

    assert len(find_concepts(by_colour, Many(), classes=[2], per_class=4)) == 1
    assert len(read) < 3000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": [3]}, "classes are 0 to 2"),
        ({"classes": ["blue"]}, "list of class numbers"),
        ({"classes": 1}, "list of class numbers"),
        ({"per_class": 2}, "4 or more"),
        ({"class_names": ["one"]}, "Give one for each"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        find_concepts(by_colour, labelled(), **options)


def test_anything_but_sets_is_refused():
    with pytest.raises(ValueError, match="use find_concepts"):
        group_concepts(squares()[0])


def test_they_are_saved_whole(concepts):
    concepts.save("concepts.npz")
    loaded = Concepts.load("concepts.npz")
    assert str(loaded) == str(concepts)
    assert loaded._repr_png_() == concepts._repr_png_()
    for (index, mask), (other, saved) in zip(concepts[1].members, loaded[1].members, strict=True):
        assert index == other
        assert torch.equal(mask, saved)
    concepts[2].save("one.npz")
    assert Concept.load("one.npz")._repr_png_() == concepts[2]._repr_png_()
    assert json.loads(np.load("one.npz")["header"].item())["version"] == 1


def test_a_row_shows_its_thing_from_different_images(concepts):
    _, pictures, captions = concepts[1].strip()
    assert len(set(captions)) == 8
    for picture in pictures:
        assert (picture == (0, 255, 0)).all(2).mean() > 0.1
        assert (picture == (0x56, 0xB4, 0xE9)).all(2).any()  # its outline


def test_dino_sees_each_image_once_for_subjects_and_concepts(monkeypatch):
    if error := dino.download().exception():
        pytest.skip(f"needs DINOv2: {error}")
    seen, run = [], dino.features_and_attention
    monkeypatch.setattr(dino, "features_and_attention", lambda x: seen.append(len(x)) or run(x))
    shared, images = looks.Looks(), squares(24, 64)[0]
    shared.by_dino(images[:12])
    monkeypatch.setattr("rex_captum.shortcuts.subjects.Looks", lambda _: shared)
    found = find_concepts(by_colour, images, classes=[2])
    assert (found.plain, [each.share for each in found], sum(seen)) == (None, [1], 12 + 4)


def test_without_subjects_dino_is_not_fetched(monkeypatch):
    monkeypatch.setattr(dino, "download", None)
    found = find_concepts(by_colour, squares(12, 64)[0], classes=[2], subjects=False)
    assert "subjects=False" in found.plain


def test_damaged_weights_cost_only_dino(monkeypatch):
    def damaged():
        raise OSError("incomplete metadata")

    done = dino.Future()
    done.set_result("weights.safetensors")
    monkeypatch.setattr(dino, "download", lambda: done)
    monkeypatch.setattr(dino, "network", damaged)
    images = squares(24, 64)[0]
    assert "delete weights.safetensors" in find_concepts(by_colour, images, classes=[2]).plain
    assert "weights are damaged" in str(find_shortcuts(by_colour, images))
