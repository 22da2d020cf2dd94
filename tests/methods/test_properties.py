"""What holds for any model, checked on seeded random ones."""

import random
from itertools import combinations

import pytest
import torch
from models import CHECKS, assert_same_sets, assert_sufficient, noise, random_cnn

from rex_captum import REX, REXConfig, Status


@pytest.mark.parametrize("seed", range(16))
def test_masks_are_sufficient_sorted_and_within_the_overlap(seed):
    rng = random.Random(seed)
    config = REXConfig(
        seed=seed,
        max_overlap=rng.choice([0, 0, 0.2, 0.6, 1]),
        max_explanations=rng.choice([2, 10]),
        superpixel=rng.choice([None, 3, 5]),
        floodlights=rng.choice(["shared", "independent"]),
        minimal=rng.random() < 0.3,
    )
    model = random_cnn(seed, classes=rng.choice([3, 10, 200]))
    images = noise(6, rng.randint(20, 40), rng.randint(20, 40), seed=seed)
    baseline = rng.choice([0.0, 0.3])
    sets = REX(model, config).explain(images, baseline)
    assert_sufficient(model, images, sets, baseline)
    for each in sets:
        assert bool(len(each)) == each.status.startswith("explained")
        assert len(each) <= config.max_explanations
        assert each.areas.tolist() == sorted(each.areas.tolist())
        assert (each.areas > 0).all()
        for first, second in combinations(each.masks, 2):
            assert not torch.equal(first, second)
            assert 2 * (first & second).sum() <= config.max_overlap * (first.sum() + second.sum())


@pytest.mark.parametrize("max_passes", [None, 60])
@pytest.mark.parametrize("seed", range(3))
def test_results_do_not_depend_on_the_batch(seed, max_passes):
    model, images = random_cnn(seed).double(), noise(5, seed=seed).double()

    def rex(batch_size):
        return REX(model, REXConfig(seed=seed, batch_size=batch_size, max_passes=max_passes))

    sets = rex(None).explain(images)
    assert_same_sets(sets, rex(1).explain(images))
    assert_same_sets(sets, rex(7).explain(images.flip(0))[::-1])
    assert_same_sets(sets[3:4], rex(None).explain(images[3:4]))
    torch.testing.assert_close(rex(3).attribute(images)[2:3], rex(None).attribute(images[2:3]))


def test_the_seed_changes_the_partitions():
    maps = [REX(random_cnn(), REXConfig(seed=seed)).attribute(noise(1)) for seed in (0, 1)]
    assert not torch.equal(*maps)


@pytest.mark.parametrize("seed", range(3))
def test_minimal_masks_need_every_superpixel(seed):
    model, images = random_cnn(seed, classes=200), noise(4, seed=seed)
    config = REXConfig(minimal=True, superpixel=4, confidence_floor=0)
    cells = torch.eye(64, dtype=torch.bool).view(64, 8, 8)
    cells = cells.repeat_interleave(4, 1).repeat_interleave(4, 2)
    sets = REX(model, config).explain(images)
    assert_sufficient(model, images, sets)
    for image, each in zip(images, sets, strict=True):
        for mask in each.masks:
            smaller = mask & ~cells[(cells & mask).flatten(1).any(1)]
            assert (model(image * smaller[:, None]).argmax(1) != each.target).all()


def test_the_margin_is_kept():
    model, images = random_cnn(classes=200), noise(8)
    sets = REX(model, REXConfig(margin=0.7)).explain(images)
    assert_sufficient(model, images, sets)
    for each in filter(len, sets):
        first, second = model(each.masked_images()).topk(2).values.T
        assert (first - second >= 0.7 - 1e-4).all()


def counted(model):
    batches = []
    model.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    return batches


def test_images_share_bounded_calls_and_passes_are_counted():
    model = random_cnn()
    batches = counted(model)
    sets = REX(model, REXConfig(batch_size=48)).explain(noise(80), baselines=0)
    assert max(batches) == 48
    assert sum(batches) - CHECKS == sum(each.passes for each in sets)
    assert sum(batches) / len(batches) > 24


@pytest.mark.parametrize("limit", [2, 3, 10, 25, 40, 60])
def test_max_passes_stops_an_image_and_keeps_what_was_verified(limit):
    model, images = random_cnn(classes=200), noise(6)
    batches = counted(model)
    rex = REX(model, REXConfig(max_passes=limit))
    sets = rex.explain(images)
    assert sum(batches) - CHECKS == sum(each.passes for each in sets)
    assert max(each.passes for each in sets) <= limit
    assert Status.OUT_OF_PASSES in {each.status for each in sets}
    batches.clear()
    rex.attribute(images[:1])
    assert sum(batches) - CHECKS <= limit
    if limit >= 40:
        assert_sufficient(model, images, sets)
