"""Fills are measured, and finds are tested for luck."""

import pytest
import torch
from models import Leaning, Planted, assert_same_sets, like_scans, noise, random_cnn, square

from rex_captum import REX, REXConfig
from rex_captum.drawing.panels import colour_of, panels_of
from rex_captum.engine.made_up import Pattern, Scale

PATCH = Leaning.PATCH


def counting(model):
    rows = []
    return lambda images: rows.append(len(images)) or model(images), rows


@pytest.mark.parametrize("reference", [None, Leaning.images(12, carriers=3)])
def test_a_class_that_any_speck_on_zeros_gives_is_explained_by_its_patch(reference):
    image = Leaning.images(1, carriers=1)
    model, rows = counting(Leaning())
    (found,) = REX(model, reference=reference).explain(image)
    assert torch.equal(found.masks, PATCH[None])
    assert found.flat_fill != 0
    assert sum(rows) <= 2 * found.passes
    assert REX(model).verify(image, found)[0].passed.all()
    assert REX(model, reference=reference).verify(image, [PATCH.roll(20, 0)])[0].leads < 0


@pytest.mark.parametrize(
    ("config", "baselines"),
    [(REXConfig(), 0), (REXConfig(baseline=0), None), (REXConfig.paper(), None)],
)
def test_zero_can_be_asked_for(config, baselines):
    (found,) = REX(Leaning(), config).explain(Leaning.images(1, carriers=1), baselines)
    assert (found.flat_fill, found.origin["removal"]) == (0, "baselines")
    assert not found.masks[0][PATCH].all()


def test_attribute_keeps_zero():
    rex, image = REX(Leaning()), Leaning.images(1, carriers=1)
    assert torch.equal(rex.attribute(image), rex.attribute(image, baselines=0))


@pytest.mark.parametrize(("classes", "most"), [(2, 20), (100, 8)])
def test_zero_stays_cheaply_where_it_is_good(classes, most):
    planted = Planted([square(8, 8)], classes=classes)
    (found,) = REX(planted).explain(planted.image(32, 32))
    assert found.flat_fill == 0
    assert sum(planted.batches) - found.passes <= most


def test_a_fill_that_drowns_the_evidence_is_passed_over():
    def model(images):
        level = images.flatten(1).median(1).values
        lead = Leaning()(images).diff()[:, 0] - 60 * (level > 0.5) - 60 * (level < -1.5)
        return torch.stack([0 * lead, lead], 1)

    (found,) = REX(model).explain(Leaning.images(1, carriers=1))
    assert (found.flat_fill, found.masks.sum()) == (-1, PATCH.sum())


def test_a_fill_on_which_the_model_is_deaf_is_passed_over():
    def model(images):
        gain = torch.where((images == 0).float().mean((1, 2, 3)) > 0.5, 0.01, 1)
        texture = images.diff().square().mean((1, 2, 3)).sqrt().clamp(max=0.3)
        lead = gain * (20 * Leaning.has_patch(images) - 30 * texture) - 2
        return torch.stack([0 * lead, lead], 1)

    (found,) = REX(model).explain(Leaning.images(1, carriers=1))
    assert found.flat_fill != 0
    assert found.areas[0] < 0.05


def test_a_find_that_other_classes_share_gives_way_to_the_real_one():
    def model(images):  # on any flat fill, the top left corner gives the class
        is_flat = (images == images[..., -1:, -1:]).float().mean((1, 2, 3)) > 0.5
        lucky = is_flat & (images[..., :4, :4].flatten(1).std(1) > 0.01)
        lead = 8.0 * (lucky | Leaning.has_patch(images)) - 4
        return torch.stack([0 * lead, lead], 1)

    images, config = Leaning.images(12, carriers=3), REXConfig(confidence_floor=0.6)
    assert REX(model, config).explain(images[:1], baselines=0)[0].masks[:, :4, :4].any()
    (found,) = REX(model, config, reference=images).explain(images[:1])
    assert torch.equal(found.masks, PATCH[None])


@pytest.mark.parametrize("with_reference", [False, True])
def test_a_result_does_not_depend_on_its_batch(with_reference):
    model, images = random_cnn(classes=4).double(), noise(8).double()
    images[1], images[2] = images[1].sigmoid(), 255 * images[2].sigmoid()
    rex = REX(model, reference=noise(20, seed=3).double() if with_reference else False)
    together = rex.explain(images)
    alone = [rex.explain(image[None])[0] for image in images]
    assert_same_sets(together, alone)
    assert [each.flat_fill for each in together] == [each.flat_fill for each in alone]
    assert any(each.flat_fill for each in together)


def test_an_earlier_fill_is_kept_until_its_blank_gives_the_class():
    def model(images):
        return Leaning()(images) + 9 * (images.flatten(1).amin(1, True) > 1.5) * torch.arange(2)

    image = Leaning.images(1, carriers=1)
    kept, replaced = (REX(model, fills={1: fill}).explain(image)[0] for fill in (0.75, 2.0))
    assert (kept.flat_fill, replaced.flat_fill) == (0.75, REX(model).explain(image)[0].flat_fill)


@pytest.mark.parametrize(
    ("low", "high", "centre", "unit"),
    [
        (-2.1, 2.6, 0, 1),
        (0.2, 2.6, 0, 1),
        (0, 0.8, 0.5, 0.25),
        (3, 250, 127.5, 63.75),
        (-900, 400, 0, 256),
    ],
)
def test_fills_follow_the_inputs_scale(low, high, centre, unit):
    assert Scale.of(low, high) == (centre, unit)


def test_the_calls_own_images_are_the_default_reference():
    model, images = random_cnn(classes=4).double(), noise(8).double()
    assert_same_sets(REX(model).explain(images), REX(model, reference=images).explain(images))


def test_a_model_that_refuses_made_up_content_keeps_zero():
    planted = Planted([square(8, 8)])
    image = planted.image(32, 32)

    def model(images):
        assert ((images == image) | (images == 0)).all()
        return planted(images)

    assert_same_sets(REX(model).explain(image), REX(planted).explain(image))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (noise(4, 8, 8), "inputs' shape"),
        ([noise(1)], "not list"),
        (noise(4).byte(), "Normalise"),
        (noise(4) / 0, "Leave those images out"),
    ],
)
def test_a_bad_reference(reference, message):
    with pytest.raises((TypeError, ValueError), match=message):
        REX(random_cnn(), reference=reference).explain(noise(1))


@pytest.mark.parametrize("second", [(48, 50), (6, 50)])
def test_a_class_that_needs_both_halves_keeps_a_fill_that_works(second):
    boxes = [(..., slice(y, y + 9), slice(x, x + 9)) for y, x in ((6, 5), second)]

    def model(images):
        dimmest = torch.stack([images[box].mean((1, 2, 3)) for box in boxes]).amin(0)
        return torch.stack([0 * dimmest, 60 * (dimmest - 0.7)], 1)

    image = 0.05 * noise(1, 64, 64)
    for box in boxes:
        image[box] = 1
    (found,) = REX(model).explain(image)
    assert [all(mask[box].any() for box in boxes) for mask in found.masks] == [True]


def needs_texture(images):
    """A flat field over a third of the image drowns the patch."""
    is_flat = (images.diff() == 0).float().mean((1, 2, 3)) > 0.35
    lead = 8.0 * (~is_flat & Leaning.has_patch(images)) - 4
    return torch.stack([0 * lead, lead], 1)


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("model", [like_scans, needs_texture])
def test_where_no_flat_fill_serves_a_made_up_pattern_does(model, count):
    images = Leaning.images(count, carriers=3)
    sets = REX(model).explain(images)
    assert torch.equal(sets[0].masks, PATCH[None])
    assert sets[0].flat_fill is None
    assert all(each.passed.all() for each in REX(model).verify(images, sets))
    again = REX(model, fills={each.target: each.flat_fill for each in sets}).explain(images)
    assert_same_sets(again, sets)
    # It holds nothing of any image: three numbers make it.
    assert torch.equal(sets[0].fill[0], Pattern(*sets[0].origin["pattern"]).pixels((3, 64, 64)))


def test_an_image_that_its_fill_drowns_is_searched_on_a_grey_if_no_pattern_serves():
    def model(images):
        is_flat = (images[:, :1] == images[:, 1:]).all(1).float().mean((1, 2)) > 0.5
        is_made_up = ~is_flat & ((images != image).float().mean((1, 2, 3)) > 0.5)
        is_drowned = (images == 0).any((1, 2, 3))
        lead = 8.0 * (is_made_up | (Leaning.has_patch(images) & ~is_drowned)) - 4
        return torch.stack([0 * lead, lead], 1)

    image = Leaning.images(1, carriers=1)
    (found,) = REX(model).explain(image)
    assert torch.equal(found.masks, PATCH[None])
    assert (found.origin["fills_tried"], found.class_fill) == (2, None)
    assert found.flat_fill in (-1, 1, 2, pytest.approx(-1.8))


def test_a_few_other_classes_among_many_images_are_donors():
    def model(images):  # on any fill, the top left corner of a real image gives the class
        corner = (images[:, None, :, :4, :4] == real[:, :, :4, :4]).flatten(2).all(2).any(1)
        is_whole = (images[:, None] == real).flatten(2).all(2).any(1)
        lead = 8.0 * ((corner & ~is_whole) | Leaning.has_patch(images)) - 4
        return torch.stack([0 * lead, lead], 1)

    real = Leaning.images(12, carriers=10)
    (found,) = REX(model, REXConfig(confidence_floor=0.6), reference=real).explain(real[:1])
    assert torch.equal(found.masks, PATCH[None])


def test_a_second_search_keeps_within_max_passes():
    config, image = REXConfig(max_passes=150), Leaning.images(1, carriers=1)
    assert 100 < REX(needs_texture, config).explain(image)[0].passes <= 150


def test_a_picture_tells_the_images_own_pixels_from_the_pattern():
    (found,) = REX(like_scans).explain(Leaning.images(1, carriers=1))
    (panels,) = panels_of([found], 64)
    (picture,), photo = panels.alone(), panels.picture(found.image.numpy())
    assert (picture[PATCH] == photo[PATCH]).all()
    assert (picture[39, 19:29] == colour_of(0)).all()
    assert picture[:38].min() >= 185
