"""The remedy, on cues whose presence can be told exactly."""

import pickle
from collections import Counter

import pytest
import torch
from cues import has_logo, leaning, scenes, stamp
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from rex_captum import find_shortcuts
from shortcuts import test_backgrounds as backgrounds
from shortcuts.test_kinds import PLANTED, SCALE, planted

IMAGES, LABELS = scenes()
stamp(IMAGES, range(1, 90, 3))
DATA = TensorDataset(IMAGES, LABELS)


@pytest.fixture(scope="module")
def found():
    return find_shortcuts(leaning(has_logo), DATA)


def epochs(dataset, count=4, **options):
    torch.manual_seed(0)
    loader = DataLoader(dataset, len(dataset), **options)
    return [
        torch.cat(each) for each in zip(*[next(iter(loader)) for _ in range(count)], strict=True)
    ]


def assert_goes_with_no_class(has_cue, labels):
    rates = [has_cue[labels == each].float().mean() for each in labels.unique()]
    assert max(rates) - min(rates) < 0.25, rates


def test_a_patch_goes_with_no_class_and_the_dataset_stays(found):
    before = IMAGES.clone()
    images, labels = epochs(found.remedy(DATA))
    assert_goes_with_no_class(has_logo(images), labels)
    assert torch.equal(labels, LABELS.repeat(4))
    assert not torch.equal(images[:90], images[90:180])
    assert torch.equal(IMAGES, before)


@pytest.mark.parametrize("name", PLANTED)
def test_each_kind_goes_with_no_class(name):
    data, model = planted(name)
    images, labels = epochs(find_shortcuts(model, data, **SCALE)[0].remedy(data))
    assert_goes_with_no_class(PLANTED[name][3](images), labels)


def test_backgrounds_are_swapped_and_each_subject_is_found_once():
    data, boxes, asked = backgrounds.data(), backgrounds.BOXES, []
    found = find_shortcuts(backgrounds.by_background, data, subjects=boxes)
    images, labels = epochs(
        found.remedy(data, subjects=lambda x: asked.extend(x) or boxes[: len(x)])
    )
    assert_goes_with_no_class(backgrounds.by_background(images).argmax(1), labels)
    assert torch.equal(images[:60, :, 20:44, 20:44], data.tensors[0][:, :, 20:44, 20:44])
    assert len(asked) == 60
    with pytest.raises(ValueError, match="switched off"):
        found.remedy(data, subjects=False)


def test_workers_draw_anew_in_each_epoch_and_alike_under_a_seed(found):
    first, second = (epochs(found.remedy(DATA), 2, num_workers=1)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert not torch.equal(first[:90], first[90:])


def test_items_keep_their_form_and_rare_classes_come_more_often(found):
    items = [
        {"image": x, "label": int(y > 0), "path": f"{at}.png"} for at, (x, y) in enumerate(DATA)
    ]
    mended = found.remedy(items, transform=lambda image: image[:, :8])
    torch.manual_seed(0)
    drawn = [each for _ in range(5) for each in mended]
    assert (len(mended), drawn[0].keys(), drawn[0]["image"].shape) == (
        90,
        items[0].keys(),
        (3, 8, 40),
    )
    assert all(each["label"] == items[int(each["path"][:-4])]["label"] for each in drawn)
    assert 200 < Counter(each["label"] for each in drawn)[0] < 250
    assert [each["path"] for each in found.remedy(items, balance=False)] == [
        x["path"] for x in items
    ]


class Flipping(TensorDataset):
    def __getitem__(self, row):
        image, label = super().__getitem__(row)
        return image.flip(2) if torch.rand(()) < 0.5 else image, label


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Flipping(IMAGES, LABELS), "transform="),
        ([*DATA] * 4 + [(IMAGES[0, :, :20], LABELS[0])], "Resize them to one"),
        (DataLoader(DATA), "takes a Dataset"),
        (TensorDataset(IMAGES / 5, LABELS), "normalised otherwise"),
    ],
)
def test_what_would_be_mended_wrongly_is_refused(dataset, message, found):
    with pytest.raises((TypeError, ValueError), match=message):
        found.remedy(dataset)


def test_each_process_of_a_ddp_run_can_take_its_half_from_a_pickle(found):
    halves = []
    for rank in range(2):
        own = pickle.loads(pickle.dumps(found.remedy(DATA)))
        torch.manual_seed(0)  # as seed_everything leaves every process
        loader = DataLoader(own, 45, sampler=DistributedSampler(own, 2, rank))
        halves += [next(iter(loader)) for _ in range(4)]
    images, labels = map(torch.cat, zip(*halves, strict=True))
    assert len(labels) == 4 * len(DATA)
    assert_goes_with_no_class(has_logo(images), labels)
