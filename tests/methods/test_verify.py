"""rex.verify agrees with explain, and with known answers."""

import pytest
import torch
from models import Planted, noise, random_cnn, square

from rex_captum import REX, ExplanationSet, REXConfig

MODEL = Planted([square(3, 5, side=7), square(21, 18, side=7)])  # off the superpixels' grid
IMAGE, PATCHES = MODEL.image(32, 32), MODEL.patches(32, 32)


@pytest.mark.parametrize(
    ("config", "removal"),
    [
        (REXConfig(), None),
        (REXConfig(margin=0.5), "blur"),
        (REXConfig(contrastive=True), "noise"),
        (REXConfig(multilabel=True), "inpaint"),
    ],
)
def test_what_explain_returns_passes_with_the_same_confidence(config, removal):
    rex, images = REX(random_cnn().double(), config, removal=removal), noise(6).double()
    sets = rex.explain(images)
    assert any(map(len, sets))
    for masks in (sets, [each.masks for each in sets]):
        for each, result in zip(sets, rex.verify(images, masks), strict=True):
            assert result.passed.tolist() == [True] * len(each)
            torch.testing.assert_close(result.confidences, each.confidences)


def test_masks_are_taken_pixel_for_pixel():
    nicked = PATCHES[0].clone()
    nicked[3, 5] = False
    (result,) = REX(MODEL).verify(IMAGE, [torch.stack([PATCHES[0], nicked, PATCHES[1]])])
    assert result.passed.tolist() == [True, False, True]
    assert result.leads.tolist() == [4, -4, 4]
    torch.testing.assert_close(result.confidences, result.leads.sigmoid())


@pytest.mark.parametrize(
    "masks", [PATCHES[:1], PATCHES[None, :1].float(), PATCHES[:1].numpy(), [[PATCHES[0]]]]
)
def test_forms_of_masks(masks):
    assert REX(MODEL).verify(IMAGE, masks)[0].passed.tolist() == [True]


def test_the_margin_the_floor_and_the_contrast_all_count():
    def graded(x):
        evidence = x[..., 3:10, 5:12].mean((1, 2, 3)) + 5 * x[..., 21:28, 18:25].mean((1, 2, 3))
        return torch.stack([torch.full_like(evidence, 0.5), evidence], 1)

    def passed(**settings):
        masks = torch.stack([*PATCHES, PATCHES.any(0)])
        return REX(graded, REXConfig(**settings)).verify(IMAGE, [masks])[0].passed.tolist()

    assert passed(confidence_floor=0) == [True, True, True]
    assert passed() == passed(confidence_floor=0, margin=1) == [False, True, True]
    assert passed(confidence_floor=0, contrastive=True) == [False, False, True]


def test_a_saved_set_brings_its_fill_and_its_target():
    model, images = random_cnn().double(), noise(2).double()
    for index, each in enumerate(REX(model).explain(images, noise(2, seed=1) / 9)):
        each.save(str(index))
    sets = [ExplanationSet.load(name) for name in "01"]
    same, other = REX(model).verify(images, sets), REX(random_cnn(1).double()).verify(images, sets)
    torch.testing.assert_close(same[1].confidences, sets[1].confidences)
    seen = random_cnn(1).double()(sets[1].masked_images()).softmax(1)[:, sets[1].target]
    torch.testing.assert_close(other[1].confidences, seen.float())


def test_nothing_passes_where_the_blank_image_does():
    (result,) = REX(MODEL).verify(0 * IMAGE, [PATCHES], baselines=0)
    assert (result.passed.tolist(), result.leads.tolist()) == ([False] * 2, [4] * 2)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (PATCHES, "2 entries for 1 images"),
        ([PATCHES[:, :9]], r"shape \(2, 9, 32\)"),
        ([PATCHES / 2], "Threshold"),
        (REX(MODEL, removal="blur").explain(IMAGE), "made with the removal blur"),
    ],
)
def test_bad_masks(masks, message):
    with pytest.raises(ValueError, match=message):
        REX(MODEL).verify(IMAGE, masks)
