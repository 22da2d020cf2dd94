"""The remedy, on cues whose presence can be told exactly."""

import pickle
from collections import Counter

import pytest
import torch
from cues import has_logo, leaning, scenes, stamp
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset

from rex_captum import Findings, REXConfig, find_shortcuts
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
    drawn = [x for _ in range(5) for some in DataLoader(mended, 30, collate_fn=list) for x in some]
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
        ([(image.byte(), label) for image, label in DATA], "float tensor"),
        ([], "empty"),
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


def test_the_augmentation_mends_batches_and_repeats_under_a_seed(found):
    mend, batches = found.augmentation(), []
    for _ in range(2):
        torch.manual_seed(0)
        images, labels = mend(IMAGES, LABELS)
        batches.append(images)
    assert labels is LABELS
    assert torch.equal(*batches)
    assert_goes_with_no_class(has_logo(images), labels)
    assert "class 1, a recurring patch: changed 180 of 180 images" in repr(mend)
    soft = torch.nn.functional.one_hot(LABELS).float()
    assert_goes_with_no_class(has_logo(mend(IMAGES.double(), soft)[0].float()), LABELS)
    last = found.augmentation(config=REXConfig(channel_axis=-1))(IMAGES.movedim(1, 3), LABELS)[0]
    assert_goes_with_no_class(has_logo(last.movedim(3, 1)), LABELS)


def test_without_a_finding_nothing_changes():
    assert torch.equal(Findings().augmentation()(IMAGES, LABELS)[0], IMAGES)
    assert torch.equal(epochs(Findings().remedy(DATA), 1)[0], IMAGES)


@pytest.mark.parametrize(
    ("batch", "words"), [((IMAGES.byte(), LABELS), "float tensor"), ((IMAGES, [1]), "for each")]
)
def test_a_bad_batch_is_named(batch, words, found):
    with pytest.raises((TypeError, ValueError), match=words):
        found.augmentation()(*batch)


def test_the_augmentation_swaps_backgrounds_by_a_function():
    data, boxes = backgrounds.data(), backgrounds.BOXES
    found = find_shortcuts(backgrounds.by_background, data, subjects=boxes)
    mend = found.augmentation(subjects=lambda batch: boxes[: len(batch)])
    images = torch.cat([mend(*data.tensors)[0] for _ in range(4)])
    labels = data.tensors[1].repeat(4)
    assert_goes_with_no_class(backgrounds.by_background(images).argmax(1), labels)
    with pytest.raises(ValueError, match="as a function"):
        found.augmentation(subjects=boxes)(*data.tensors)


def test_a_dataset_that_augments_at_random_is_taken_as_it_is(found):
    dataset = Flipping(IMAGES, LABELS)
    dataset.classes = ["a", "b", "c"]
    images, labels = epochs(mended := found.remedy(dataset))
    assert_goes_with_no_class(has_logo(images) | has_logo(images.flip(3)), labels)
    assert mended.classes == dataset.classes


def test_only_the_image_of_an_item_changes(found):
    items = [
        {"patient": 1000 + row // 5, "depth": image, "scan": image.numpy(), "grade": label}
        for row, (image, label) in enumerate(DATA)
    ]
    mended = found.remedy(items, image="scan")
    drawn = [mended[row] for row in range(90)]
    assert all(x["depth"] is y["depth"] for x, y in zip(drawn, items, strict=True))
    images = torch.stack([torch.from_numpy(each["scan"]) for each in drawn])
    assert_goes_with_no_class(has_logo(images), LABELS)
    with pytest.raises(ValueError, match="no key or place"):
        found.remedy(items, label="class")


def test_a_label_that_cannot_be_told_costs_only_the_balance(found):
    with pytest.warns(UserWarning, match="label="):
        mended = found.remedy([(image, row) for row, image in enumerate(IMAGES)])
    images, rows = epochs(mended)
    assert_goes_with_no_class(has_logo(images), LABELS[rows])


def test_a_split_gives_only_its_own_rows_and_no_label_is_no_class(found):
    labels = [-1] + [int(row % 6 == 1) for row in range(1, 90)]
    mended = found.remedy(list(zip(IMAGES, labels, range(90), strict=True)))
    _, drawn, rows = epochs(Subset(mended, range(60)), 10)
    assert rows.max() < 60
    assert (drawn == -1).sum() <= 10
    assert 0.4 < (drawn == 1).float().mean() < 0.6


def test_a_transform_that_clips_normalised_images_is_refused(found):
    with pytest.raises(ValueError, match="clips"):
        found.remedy(DATA, transform=lambda image: image.clamp(0, 1))


def test_a_cue_that_still_goes_with_its_class_is_told(found, monkeypatch):
    monkeypatch.setattr("rex_captum.shortcuts.kinds.thing.pasted", lambda images, _: images)
    with pytest.warns(UserWarning, match="still goes with the class"):
        found.remedy(DATA)
