"""Saved sets and pictures."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from models import noise, random_cnn, set_of, square

from rex_captum import REX, ExplanationSet, REXConfig, Status
from rex_captum.plotting import plot_sets, to_pixels
from rex_captum.tiles import Colours, Tiles, colour_of


def explained():
    (found,) = REX(random_cnn(), REXConfig(seed=3)).explain(noise(1), noise(1, seed=1) / 9)
    return replace(found, name="é.png", label="cat", mean=(0.5,), std=(0.2,), origin={"a": [1]})


@pytest.mark.parametrize("make", [explained, set_of])
def test_save_and_load_keep_everything(make):
    saved = make()
    saved.save("folder/any name")
    loaded = ExplanationSet.load("folder/any name")
    for field in fields(saved):
        before, after = getattr(saved, field.name), getattr(loaded, field.name)
        assert type(before) is type(after)
        assert torch.equal(before, after) if torch.is_tensor(before) else before == after
    assert (to_pixels(saved.plot()) == to_pixels(loaded.plot())).all()


def test_a_failed_save_leaves_the_old_file():
    set_of(square(0, 0)).save("set")
    with pytest.raises(TypeError):
        set_of(origin={"not JSON": object()}).save("set")
    assert len(ExplanationSet.load("set")) == 1
    assert [path.name for path in Path().iterdir()] == ["set"]


def test_a_damaged_file_is_never_misread():
    saved = set_of(square(0, 0), size=(8, 8))
    saved.save("set")
    data = Path("set").read_bytes()
    for place in range(0, len(data), 7):
        for damaged in (
            data[:place],
            data[:place] + bytes([data[place] ^ 255]) + data[place + 1 :],
        ):
            Path("set").write_bytes(damaged)
            try:
                assert torch.equal(ExplanationSet.load("set").image, saved.image)
            except ValueError as error:
                assert "damaged" in str(error)  # noqa: PT017


def test_a_newer_version_and_a_pickle_are_refused():
    header = {"format": "rex-captum explanation set", "version": 2}
    np.savez("newer.npz", header=json.dumps(header))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        ExplanationSet.load("newer.npz")
    np.savez("pickle.npz", header=np.array(header, object))
    with pytest.raises(ValueError, match="not a saved explanation set"):
        ExplanationSet.load("pickle.npz")


def test_colours_are_exact_with_mean_and_std_and_never_clipped_without():
    photo = torch.rand(3, 64, 64)
    each = set_of(image=(photo - 0.4) / 0.2)
    exact = Colours([each], 0.4, [0.2] * 3)(each.image.numpy())
    assert np.abs(exact - photo.movedim(0, -1).numpy() * 255).max() <= 0.51
    stretched = Colours([each, set_of(image=each.image * 2)])(each.image.numpy())
    assert 40 < stretched.min() < stretched.max() < 200


def test_outlines_leave_the_inside_as_it_is():
    each = set_of(square(16, 16, side=16))
    colours = Colours([each])
    tiles, plain = Tiles(each, colours, 64), colours(each.image.numpy())
    assert tuple(tiles.outlined()[16, 20]) == colour_of(0)
    assert (tiles.outlined()[18:30, 18:30] == plain[18:30, 18:30]).all()
    assert (tiles.seen()[0][16:32, 16:32] == plain[16:32, 16:32]).all()
    assert len(np.unique(tiles.seen()[0][36:60, 4:60])) == 1


def test_awkward_sets_can_be_drawn_and_names_stay_text():
    sets = [
        set_of(size=(9, 300), image=torch.zeros(1, 9, 300), label=r"$\frac$"),
        set_of(*[square(4 * k, 0, side=2) for k in range(14)], status=Status.OUT_OF_PASSES),
        set_of(square(0, 0), size=(300, 9), image=noise(1, 300, 9, channels=5)[0]),
    ]
    for figure in (*[each.plot() for each in sets], plot_sets(sets)):
        assert to_pixels(figure).std() > 0
    assert r"$\frac$" in sets[0].plot().axes[0].texts[0].get_text()


def test_a_file_of_version_1_still_opens():
    loaded = ExplanationSet.load(Path(__file__).with_name("data") / "version-1.rex.npz")
    assert loaded.masks.sum((1, 2)).tolist() == [4, 9]
    assert loaded.confidences.tolist() == [0.75, 0.5]
    assert (loaded.target, loaded.confidence, loaded.passes) == (2, 0.9, 100)
    assert (loaded.status, loaded.config) == (Status.EXPLAINED, REXConfig(seed=7, superpixel=1))
    assert (loaded.name, loaded.label, loaded.origin) == ("é.png", "cat", {"epoch": 3})
    assert (loaded.mean, loaded.std) == ((0.5,), (0.25,))
    assert loaded.responsibility[1, 1] == 9 / 63
    assert loaded.masked_images()[1, 0, 5, 4:].tolist() == [44, 45, 46, -1]


def test_the_landscape_is_a_surface():
    figure = explained().plot(kind="landscape")
    assert figure.axes[0].name == "3d"
    assert to_pixels(figure).std() > 0
    with pytest.raises(ValueError, match="kind must be"):
        explained().plot(kind="contour")
