import random

import pytest
import torch
from models import Planted, held, scattered, square

from rex_captum import REX, REXConfig, Status


@pytest.mark.parametrize(("size", "side"), [(32, 4), (64, 6), (64, 9), (224, 16), (224, 37)])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
def test_any_of_k_patches_gives_one_explanation_on_each(count, size, side):
    for seed in range(3 if size > 64 else 8):
        model = Planted(scattered(count, size, side, random.Random(seed)))
        (found,) = REX(model, REXConfig(seed=seed)).explain(model.image(size, size, channels=1))
        assert found.status == "explained"
        assert sorted(held(found.masks, model.patches(size, size))) == [[k] for k in range(count)]
        cell = 8 if size > 64 else 4
        assert found.masks.sum((1, 2)).max() <= (side + 2 * cell - 2) ** 2


@pytest.mark.parametrize("config", [REXConfig(), REXConfig.paper(iterations=2)])
@pytest.mark.parametrize(
    "corners",
    [
        [(4, 4), (52, 52)],
        [(28, 0), (28, 56)],
        [(48, 8), (8, 20)],
        [(20, 20), (20, 40)],
        [(0, 28), (28, 28), (56, 28)],
        [(4, 4), (4, 52), (52, 28)],
    ],
)
def test_patches_needed_together_come_without_the_space_between(corners, config):
    model = Planted([square(*corner) for corner in corners], all)
    (found,) = REX(model, config).explain(model.image(64, 64))
    assert torch.equal(found.masks, model.patches(64, 64).any(0, keepdim=True))


def test_a_pair_and_a_single_patch_are_both_found():
    boxes = [square(4, 4), square(4, 52), square(48, 28)]
    model = Planted(boxes, lambda there: (there[0] and there[1]) or there[2])
    (found,) = REX(model).explain(model.image(64, 64))
    assert held(found.masks, model.patches(64, 64)) == [[2], [0, 1]]


def test_overlap_lets_explanations_share_a_patch():
    boxes = [square(4, 4), square(4, 52), square(48, 28)]
    model = Planted(boxes, lambda there: there[0] and (there[1] or there[2]))
    image = model.image(64, 64)
    assert len(REX(model).explain(image)[0]) == 1
    (found,) = REX(model, REXConfig(max_overlap=1)).explain(image)
    assert sorted(held(found.masks, model.patches(64, 64))) == [[0, 1], [0, 2]]


@pytest.mark.parametrize("rule", [any, all])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_map_is_highest_on_every_patch(rule, count):
    model = Planted([square(*c) for c in [(8, 4), (44, 48), (4, 40), (48, 12)][:count]], rule)
    heat = REX(model).attribute(model.image(64, 64))[0, 0]
    patches = model.patches(64, 64)
    assert heat.max() == 1
    assert patches.any(0).flatten()[heat.argmax()]
    for patch in patches:
        assert heat[patch].mean() > 5 * heat[~patches.any(0)].mean()


@pytest.mark.parametrize("spatial", [(37, 61), (61, 23), (9, 10)])
def test_grey_images_of_any_size(spatial):
    model = Planted([square(spatial[0] - 3, spatial[1] - 3, side=3)])
    (found,) = REX(model, REXConfig(superpixel=4)).explain(model.image(*spatial, channels=1))
    assert held(found.masks, model.patches(*spatial)) == [[0]]
    assert found.masks.sum() <= 36
    assert found.responsibility.shape == spatial


def test_a_superpixel_larger_than_the_image_gives_the_image():
    model = Planted([square(2, 2, side=3)])
    (found,) = REX(model, REXConfig(superpixel=99)).explain(model.image(8, 8))
    assert found.masks.tolist() == [[[True] * 8] * 8]


def two_patches(first, second):
    """Class 0 and class 1 each read one patch."""
    return lambda x: torch.stack(
        [first * x[..., 4:12, 4:12].mean((1, 2, 3)), second * x[..., 20:28, 16:24].mean((1, 2, 3))],
        1,
    )


@pytest.mark.parametrize("weights", [(10, 3), (4, 3), (40, 1), (0.02, 0.01)])
def test_a_target_that_is_not_predicted_gets_a_map_and_no_masks(weights):
    rex, image = REX(two_patches(*weights)), torch.ones(1, 3, 32, 32)
    heat = rex.attribute(image, target=1)[0, 0]
    assert heat[20:28, 16:24].mean() > 3 * heat.mean() > 3 * heat[4:12, 4:12].mean()
    (found,) = rex.explain(image, target=1)
    assert (found.status, found.target) == (Status.NOT_PREDICTED, 1)
    assert found.masks.shape == (0, 32, 32)


def test_the_blank_class_is_explained_only_by_confidence():
    def model(x):
        evidence = 6 * x[..., 8:16, 8:16].mean((1, 2, 3))
        return torch.stack([0.5 + evidence] + [0 * evidence] * 199, 1)

    bright, dark = REX(model).explain(torch.stack([torch.ones(1, 32, 32), torch.zeros(1, 32, 32)]))
    assert bright.status is Status.EXPLAINED_DESPITE_BLANK
    assert bright.masks.sum() == bright.masks[:, 8:16, 8:16].sum() == 64
    assert (dark.status, len(dark)) == (Status.BLANK_SUFFICES, 0)
    (by_paper,) = REX(model, REXConfig.paper(iterations=1)).explain(torch.ones(1, 1, 32, 32))
    assert (by_paper.status, len(by_paper)) == (Status.BLANK_SUFFICES, 0)


@pytest.mark.parametrize(("classes", "lucky"), [(2, False), (1000, True)])
def test_few_classes_demand_confidence(classes, lucky):
    def model(x):
        logits = torch.full((len(x), classes), -20.0)
        logits[:, 0] = 0.1
        logits[:, 1] = 5 * x[..., :4, :4].mean((1, 2, 3)) + 0.3 * x[..., -4:, -4:].mean((1, 2, 3))
        return logits

    (found,) = REX(model, REXConfig(reserve=0.1)).explain(torch.ones(1, 1, 32, 32))
    assert found.masks[:, 0, 0].any()
    assert found.masks[:, -1, -1].any() == lucky


def test_a_margin_out_of_reach_is_a_status():
    model = Planted([square(4, 4)])
    (found,) = REX(model, REXConfig(margin=5)).explain(model.image(32, 32))
    assert (found.status, len(found)) == (Status.NOT_FOUND, 0)


def test_a_ready_map_replaces_the_ranking():
    model = Planted([square(40, 12)])
    image, patch = model.image(64, 64), model.patches(64, 64)
    for ranking in (patch, patch[0].numpy(), patch[None].expand(1, 3, 64, 64) * 7.0):
        (found,) = REX(model).explain(image, ranking=ranking)
        assert torch.equal(found.masks, patch)
        assert torch.equal(found.responsibility, patch[0].float())
        assert found.passes < REX(model).explain(image)[0].passes
    (misled,) = REX(model).explain(image, ranking=-patch.float())
    assert torch.equal(misled.masks, patch)


def test_fragments_of_one_small_patch_count_once():
    def model(x):
        return torch.stack([torch.full((len(x),), 3.0), 9 * x[..., 5:11, 5:11].amax((1, 2, 3))], 1)

    image = torch.ones(1, 1, 64, 64)
    assert len(REX(model).explain(image)[0]) == 1
    assert len(REX(model, REXConfig(max_overlap=1)).explain(image)[0]) == 4


GRADED = {
    "best": (lambda evidence: 20 * (evidence.amax(1) - 0.6), [[0], [1], [2]]),
    "sum": (lambda evidence: 12 * (30 * (evidence - 0.75)).sigmoid().sum(1) - 6, [[0], [1], [2]]),
    "faint": (lambda evidence: (evidence.amax(1) > 0.99).float() - 0.5, [[0], [1], [2]]),
    "worst": (lambda evidence: 20 * (evidence.amin(1) - 0.6), [[0, 1, 2]]),
}


@pytest.mark.parametrize("name", GRADED)
@pytest.mark.parametrize("seed", range(4))
def test_graded_evidence(name, seed):
    combine, expected = GRADED[name]
    boxes = scattered(3, 64, 8, random.Random(seed))
    patches = Planted(boxes).patches(64, 64)

    def model(x):
        logit = combine(torch.stack([x[(..., *box)].mean((1, 2, 3)) for box in boxes], 1))
        return torch.stack([0 * logit, logit], 1)

    (found,) = REX(model).explain(patches.any(0).float()[None, None])
    touched = [(patches & mask).flatten(1).any(1).nonzero()[:, 0].tolist() for mask in found.masks]
    assert sorted(touched) == expected


def test_pieces_of_a_wider_patch_are_one_explanation():
    def model(x):
        return torch.stack(
            [torch.full((len(x),), 3.0), 9 * x[..., 20:44, 20:44].amax((1, 2, 3))], 1
        )

    (found,) = REX(model).explain(torch.ones(1, 1, 224, 224))
    assert len(found) == 1


def test_the_reserve_buys_sturdiness_and_zero_gives_the_smallest():
    def model(x):  # every pixel of a broad hill adds a little
        logits = torch.full((len(x), 200), -9.0)
        logits[:, 0], logits[:, 1] = 1, 6 * x[..., 8:40, 8:40].mean((1, 2, 3))
        return logits

    image = torch.ones(1, 1, 64, 64)
    sturdy, smallest = (REX(model, REXConfig(reserve=r)).explain(image)[0] for r in (None, 0))
    assert REX(model).verify(image, sturdy)[0].leads[0] >= 0.35
    assert REX(model).verify(image, smallest)[0].leads[0] < 0.1
    assert smallest.areas[0] < sturdy.areas[0]


def test_an_image_that_barely_leads_is_still_explained():
    planted = Planted([square(8, 8)], classes=200)
    (found,) = REX(lambda x: planted(x) / 100 - 1).explain(planted.image(32, 32))
    assert torch.equal(found.masks, planted.patches(32, 32))


def test_a_find_that_the_rest_of_the_image_overrules_is_dropped():
    planted = Planted([square(8, 8), square(40, 40), square(8, 48)])

    def model(x):  # the second patch gives the class only while the third is hidden
        cue, weak, against = (x[(..., *box)].amin((1, 2, 3)) > 0.9 for box in planted.boxes)
        return torch.stack([torch.full((len(x),), 4.0), 8.0 * (cue | (weak & ~against))], 1)

    (found,) = REX(model).explain(planted.image(64, 64))
    assert held(found.masks, planted.patches(64, 64)) == [[0]]


@pytest.mark.parametrize("start", range(2, 8))
def test_the_rim_of_a_speck_is_no_second_explanation(start):
    def model(images):  # a sliver of a speck is enough
        peak = torch.nn.functional.avg_pool2d(images, 3, 1).amax((1, 2, 3))
        return torch.stack([torch.full_like(peak, 3), 10 * peak], 1)

    image = torch.zeros(1, 1, 32, 32)
    image[..., start : start + 5, start : start + 5] = image[..., 23:28, 23:28] = 1
    assert len(REX(model).explain(image)[0]) == 2
