import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from rex_captum.concepts.grouping import groups_of


def things_in_images(count, seed, images=24):
    """Each image shows each thing once or not at all."""
    generator = torch.Generator().manual_seed(seed)
    looks = torch.randn(count, 200, generator=generator)
    image, thing = (torch.rand(images, count, generator=generator) < 0.7).nonzero().T
    vectors = looks[thing] + 0.6 * torch.randn(len(thing), 200, generator=generator)
    return normalize(vectors, dim=1), image.numpy(), thing.numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_number_of_groups_comes_from_the_data(count, seed):
    vectors, images, things = things_in_images(count, seed)
    groups = groups_of(vectors, images)
    assert sorted(map(sorted, groups)) == sorted(
        np.flatnonzero(things == thing).tolist() for thing in range(count)
    )
    assert list(map(len, groups)) == sorted(map(len, groups), reverse=True)


@pytest.mark.parametrize("seed", range(4))
def test_regions_with_nothing_in_common_form_no_group(seed):
    vectors = torch.randn(60, 200, generator=torch.Generator().manual_seed(seed))
    assert groups_of(normalize(vectors, dim=1), np.arange(60) // 3) == []


def test_what_one_or_two_images_repeat_is_no_group():
    vectors, images, _ = things_in_images(1, 5)
    repeated = normalize(torch.randn(200) + 0.1 * torch.randn(12, 200), dim=1)
    (group,) = groups_of(torch.cat([vectors, repeated]), np.append(images, np.arange(12) % 2))
    assert sorted(group) == list(range(len(vectors)))


def test_identical_regions_are_one_group():
    assert list(map(len, groups_of(normalize(torch.ones(9, 5), dim=1), np.arange(9)))) == [9]
