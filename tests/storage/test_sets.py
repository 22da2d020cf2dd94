"""Saved sets."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from models import DATA, noise, random_cnn, set_of, square

from rex_captum import REX, ExplanationSet, REXConfig, Status, removal, targets
from rex_captum.plotting import to_pixels


def explained():
    (found,) = REX(random_cnn(), REXConfig(seed=3)).explain(noise(1), noise(1, seed=1) / 9)
    return replace(found, name="é.png", label="cat", mean=(0.5,), std=(0.2,), origin={"a": [1]})


def assert_equal(loaded, saved):
    for field in fields(saved):
        before, after = getattr(saved, field.name), getattr(loaded, field.name)
        assert type(before) is type(after)
        assert torch.equal(before, after) if torch.is_tensor(before) else before == after


def rewrite(path, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays.pop("header").item())
    change(header)
    np.savez(path, header=json.dumps(header), **arrays)


@pytest.mark.parametrize("make", [explained, set_of])
def test_save_and_load_keep_everything(make):
    saved = make()
    saved.save("folder/any name")
    loaded = ExplanationSet.load("folder/any name")
    assert_equal(loaded, saved)
    assert (to_pixels(saved.plot()) == to_pixels(loaded.plot())).all()


def test_a_failed_save_leaves_the_old_file():
    set_of(square(0, 0)).save("set")
    with pytest.raises(TypeError):
        set_of(origin={"not JSON": object()}).save("set")
    assert len(ExplanationSet.load("set")) == 1
    assert [path.name for path in Path().iterdir()] == ["set"]


def test_a_damaged_file_is_never_misread():
    saved = set_of(square(0, 0, side=3), square(4, 2, side=4), size=(8, 8), name="a")
    saved.save("set")
    data = Path("set").read_bytes()
    for place in range(0, len(data), 7):
        for damaged in (
            data[:place],
            data[:place] + bytes([data[place] ^ 255]) + data[place + 1 :],
        ):
            Path("set").write_bytes(damaged)
            try:
                assert_equal(ExplanationSet.load("set"), saved)
            except ValueError as error:
                assert "damaged" in str(error)  # noqa: PT017


def test_a_newer_version_and_a_pickle_are_refused():
    header = {"format": "rex-captum explanation set", "version": 99}
    np.savez("newer.npz", header=json.dumps(header))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        ExplanationSet.load("newer.npz")
    np.savez("pickle.npz", header=np.array(header, object))
    with pytest.raises(ValueError, match="not a saved explanation set"):
        ExplanationSet.load("pickle.npz")


def test_a_file_of_version_1_still_opens():
    loaded = ExplanationSet.load(DATA / "version-1.rex.npz")
    assert loaded.masks.sum((1, 2)).tolist() == [4, 9]
    assert loaded.confidences.tolist() == [0.75, 0.5]
    assert (loaded.target, loaded.confidence, loaded.passes) == (2, 0.9, 100)
    assert (loaded.status, loaded.config) == (Status.EXPLAINED, REXConfig(seed=7, superpixel=1))
    assert (loaded.name, loaded.label, loaded.origin) == (
        "é.png",
        "cat",
        {"epoch": 3, "version": "0.1.0"},
    )
    assert (loaded.mean, loaded.std) == ((0.5,), (0.25,))
    assert loaded.responsibility[1, 1] == 9 / 63
    assert loaded.masked_images()[1, 0, 5, 4:].tolist() == [44, 45, 46, -1]


def test_settings_can_be_added_without_a_new_version():
    set_of(square(0, 0), config=REXConfig(seed=4)).save("set.npz")
    rewrite(
        "set.npz", lambda header: header["config"].update(novel=header["config"].pop("minimal"))
    )
    loaded = ExplanationSet.load("set.npz")
    assert (len(loaded), loaded.config) == (1, REXConfig(seed=4))
    assert loaded.origin == {"later_settings": {"novel": False}}


def test_a_target_keeps_its_kind_and_an_unknown_one_is_not_called_damaged():
    set_of(target=1, goal=targets.Side(1)).save("set.npz")
    assert ExplanationSet.load("set.npz").target_name == "positive"
    rewrite("set.npz", lambda header: header["goal"].update(kind="novel"))
    with pytest.raises(ValueError, match=r"holds a target of the kind 'novel'.*upgrade"):
        ExplanationSet.load("set.npz")


@pytest.mark.parametrize(
    ("part", "ranking", "names"),
    [
        (None, None, ("measured", "responsibility")),
        ("blur", "occlusion", ("blur", "occlusion")),
        (removal.Blur(2), torch.ones(16, 16), ("Blur(sigma=2)", "a given map")),
        (removal.Background(noise(2, 16, 16)), lambda x, _: x, ("Background()", "<lambda>")),
    ],
)
def test_every_set_records_its_removal_and_ranking(part, ranking, names):
    REX(random_cnn(), removal=part).explain(noise(1, 16, 16), ranking=ranking)[0].save("set")
    origin = ExplanationSet.load("set").origin
    assert (origin["removal"], origin["ranking"]) == names
