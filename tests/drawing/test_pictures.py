import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from models import noise, set_of, square

from rex_captum import Status
from rex_captum.drawing import loops_of
from rex_captum.drawing.panels import colour_of, panels_of
from rex_captum.plotting import plot_sets, to_pixels


def test_colours_are_exact_with_mean_and_std_and_never_clipped_without():
    photo = torch.rand(3, 64, 64)
    each = set_of(image=(photo - 0.4) / 0.2)
    exact = panels_of([each], 64, 0.4, [0.2] * 3)[0].picture(each.image.numpy())
    assert np.abs(exact - photo.movedim(0, -1).numpy() * 255).max() <= 0.51
    stretched = panels_of([each, set_of(image=each.image * 2)], 64)[0].picture(each.image.numpy())
    assert 40 < stretched.min() < stretched.max() < 200


def test_outlines_leave_the_inside_as_it_is():
    each = set_of(square(16, 16, side=16))
    (panels,) = panels_of([each], 64)
    plain = panels.picture(each.image.numpy())
    assert tuple(panels.outlined()[16, 20]) == colour_of(0)
    assert (panels.outlined()[18:30, 18:30] == plain[18:30, 18:30]).all()
    assert (panels.seen()[0][16:32, 16:32] == plain[16:32, 16:32]).all()
    assert len(np.unique(panels.seen()[0][36:60, 4:60])) == 1


def test_awkward_sets_can_be_drawn_and_names_stay_text():
    sets = [
        set_of(size=(9, 300), image=torch.zeros(1, 9, 300), label=r"$\frac$"),
        set_of(*[square(4 * k, 0, side=2) for k in range(14)], status=Status.OUT_OF_PASSES),
        set_of(square(0, 0), size=(300, 9), image=noise(1, 300, 9, channels=5)[0]),
    ]
    for figure in (*[each.plot() for each in sets], plot_sets(sets)):
        assert to_pixels(figure).std() > 0
    assert r"$\frac$" in sets[0].plot().axes[0].texts[0].get_text()


def test_the_landscape_is_a_surface():
    figure = set_of(responsibility=torch.rand(64, 64)).plot(kind="landscape")
    assert figure.axes[0].name == "3d"
    assert to_pixels(figure).std() > 0
    with pytest.raises(ValueError, match="kind must be"):
        set_of(responsibility=torch.rand(64, 64)).plot(kind="contour")


def test_outlines_go_into_given_axes_and_over_what_they_hold():
    each = set_of((slice(8, 20), slice(30, 36)), target=1, true_target=0)
    figure, (empty, used) = plt.subplots(1, 2)
    used.imshow(np.zeros((64, 64)))
    assert each.plot(ax=empty, class_names=["ant", "bee"]) is each.plot(ax=used) is figure
    assert (empty.get_title(), used.get_title()) == ("bee, 90%, but is ant", "")
    for axes in (empty, used):
        corners = {tuple(x) for edge in axes.collections[0].get_segments() for x in edge.tolist()}
        assert corners == {(x, y) for x in (29.5, 35.5) for y in (7.5, 19.5)}
        assert len(axes.images) == 1
    plt.close(figure)
    with pytest.raises(ValueError, match="no name for class 1"):
        each.plot(class_names=["ant"])


@pytest.mark.parametrize("seed", range(20))
def test_the_loops_of_any_mask_enclose_just_its_pixels(seed):
    mask = np.random.default_rng(seed).random((7, 9)) < seed / 19
    inside = np.zeros_like(mask)
    for x, y in (corner for loop in loops_of(mask) for corner in loop):
        inside[y:, x:] ^= True
    assert (inside == mask).all()
