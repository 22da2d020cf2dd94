"""Shortcuts in training, and the names and labels of images."""

import random
from pathlib import Path

import pytest
import torch
from cues import has_logo, honest, leaning, scenes, stamp
from PIL import Image
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor
from training import Idle, Net, epoch_of, failures, loader, monitor, trainer

from rex_captum import Findings

pytestmark = pytest.mark.usefixtures("without_things")

IMAGES, LABELS = scenes(60)
BOXES = stamp(IMAGES, range(1, 60, 3))
DATA = DataLoader(TensorDataset(IMAGES, LABELS), 16)


class Learns(Net):
    """It takes the shortcut from the second epoch on, and is broken in the fourth."""

    def forward(self, images):
        model = [honest, leaning(has_logo), leaning(has_logo), lambda x: honest(x) * torch.nan]
        return model[self.current_epoch](images)


class Leans(Net):
    def forward(self, images):
        return leaning(has_logo)(images)


def test_the_alarm_rises_is_told_once_and_outlasts_a_failure(caplog):
    callback = monitor(12, every_n_epochs=1, dirpath="sets", class_names=["wool", "silk", "linen"])
    trainer(callback, max_epochs=4).fit(Learns(), loader(5), DATA)
    assert [run["shortcut"] for run in callback.history] == [0, 1, 1, 1]
    assert failures(callback) == [0, 0, 0, 1]
    assert caplog.text.count("found a shortcut. silk: a recurring patch. It is on 20 of 60") == 1
    saved = sorted(Path("sets").rglob("shortcuts.npz"))
    assert [[x.carriers for x in Findings.load(each)] for each in saved] == [
        [],
        *[[list(BOXES)]] * 2,
    ]
    assert "on 60 images, and found none" in str(Findings.load(saved[0]))
    assert len(list(Path("rex").glob("shortcuts*.png"))) == 2


@pytest.mark.parametrize(("num_images", "scanned"), [(4, 39), (None, 60)])
def test_the_store_is_bounded_and_an_audit_scans_everything(num_images, scanned):
    callback = monitor(num_images, scan_images=39)
    trainer(callback).validate(Leans(), DATA)
    (found,) = callback.shortcuts
    assert (found.images, len(found.carriers)) == (scanned, scanned // 3)
    assert set(found.carriers) <= set(BOXES)
    assert found.names[0] == f"image {found.carriers[0]}"


def test_it_can_be_switched_off():
    callback = monitor(scan_images=0)
    (logged,) = trainer(callback).validate(Leans(), DATA)
    assert (callback.shortcuts, "rex/shortcut" in logged, logged["rex/failed"]) == ([], False, 0)


def test_the_sample_holds_some_mistakes_with_their_true_labels():
    labels, callback = LABELS.clone(), monitor(6)
    labels[[7, 30]] = 2
    rows = [(x, y, f"{k}.png") for k, (x, y) in enumerate(zip(IMAGES, labels, strict=True))]
    trainer(callback).validate(Leans(), DataLoader(rows, 16, shuffle=True))
    (mistake,) = [each for each in callback.explanations if each.is_mistake]
    assert (mistake.name, mistake.target) in {("7.png", 1), ("30.png", 0)}
    assert "but is class 2" in mistake.plot().axes[0].texts[0].get_text()
    assert all(each.true_target == labels[int(each.name[:-4])] for each in callback.explanations)


def test_an_image_folder_gives_files_and_class_names():
    for level, name in enumerate("abcd"):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (16, 16), (60 * level, 9, 200)).save(f"photos/{name}/1.png")
    callback = monitor()
    trainer(callback).validate(Net(), DataLoader(Subset(ImageFolder("photos", ToTensor()), [3, 1])))
    found = [(each.name, each.true_label) for each in callback.explanations]
    assert found == [("b/1.png", "b"), ("d/1.png", "d")]


def test_an_index_in_the_batch_is_not_taken_for_a_label():
    callback = monitor()
    trainer(callback).validate(Leans(), DataLoader(TensorDataset(IMAGES, torch.arange(60)), 30))
    assert {each.true_target for each in callback.explanations} == {None}


def test_an_audit_that_finds_nothing_counts_all_its_images():
    callback = monitor(None, scan_images=39)
    trainer(callback).validate(Learns(), DATA)
    assert (callback.shortcuts, callback.shortcuts.images) == ([], 60)


def test_carriers_are_places_in_the_dataset_though_the_loader_shuffles():
    callback = monitor()
    trainer(callback).validate(Leans(), DataLoader(DATA.dataset, 16, shuffle=True))
    assert callback.shortcuts[0].carriers == list(BOXES)


def test_a_dataset_with_its_own_generator_is_not_read_again():
    class Drawing(TensorDataset):
        def __getitem__(self, row):
            self.draws.append(self.generator.random())
            return super().__getitem__(row)

    data, callback = Drawing(IMAGES, LABELS), monitor()
    data.generator, data.draws = random.Random(0), []
    trainer(callback).validate(Leans(), DataLoader(data, 16, shuffle=True))
    assert (len(data.draws), callback.shortcuts[0].carriers) == (60, [None] * 20)


@pytest.mark.parametrize(("rows", "expected"), [(5, [0, 0, 0, 1]), (10**6, [0, 1, 1, 1])])
def test_many_classes_take_turns_and_the_last_run_has_them_all(rows, expected):
    images, labels = scenes(160, classes=10)
    stamp(images, range(6, 160, 10))

    callback = monitor(scan_images=64, every_n_epochs=1)
    trainer(callback, max_epochs=4).fit(
        Idle(leaning(has_logo, 6, 10)),
        epoch_of(rows),
        DataLoader(TensorDataset(images, labels), 32),
    )
    assert [run["shortcut"] for run in callback.history] == expected
    assert "Checked 10 of 10 classes, on 160 images" in str(callback.shortcuts)
    assert callback.shortcuts[0].carriers == list(range(6, 160, 10))


def sorting(items):
    return default_collate(sorted(items, key=lambda item: float(item[0].sum())))


def skipping(items):
    return default_collate([each for each in items if not each[0].equal(IMAGES[2])] or [None])


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"collate_fn": sorting}, range(60)),
        ({"collate_fn": skipping}, range(60)),
        ({"sampler": SubsetRandomSampler(range(12, 60))}, range(12, 60)),
    ],
)
def test_a_carrier_is_the_right_row_however_the_loader_works(options, rows):
    callback = monitor()
    trainer(callback).validate(Leans(), DataLoader(DATA.dataset, 16, **options))
    assert callback.shortcuts[0].carriers == [row for row in BOXES if row in rows]


@pytest.mark.parametrize("shuffle", [False, True])
def test_copies_of_a_carrier_are_all_named(shuffle):
    callback = monitor()
    trainer(callback).validate(
        Leans(), DataLoader(Subset(DATA.dataset, [*range(60), 1, 1]), 16, shuffle)
    )
    assert callback.shortcuts[0].carriers == [*BOXES, 60, 61]


def test_a_carrier_that_cannot_be_placed_gets_no_index():
    class Changes(Leans):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] + 1e-4, batch[1]

    callback = monitor()
    trainer(callback).validate(Changes(), DataLoader(DATA.dataset, 16, shuffle=True))
    assert callback.shortcuts[0].carriers == [None] * 20
    assert "Which files 20 of those are cannot be told" in str(callback.shortcuts)


def test_labels_are_told_from_ids_beside_them():
    callback = monitor()
    trainer(callback).validate(
        Leans(), DataLoader(TensorDataset(IMAGES, torch.arange(60), LABELS), 2)
    )
    assert callback.shortcuts.accuracy == {str(each): [20, 20] for each in range(3)}


def test_a_failed_audit_costs_only_its_own_figure(caplog):
    callback = monitor(cues={"broken": lambda images: images[:1]})
    (logged,) = trainer(callback).validate(Leans(), DATA)
    assert (logged["rex/failed"], "rex/shortcut" in logged, len(callback.explanations)) == (
        1,
        False,
        4,
    )
    assert logged["rex/count"] > 0
    assert "failed to audit" in caplog.text


def test_a_class_that_is_never_predicted_is_not_said_to_lack_room():
    class OneAnswer(Net):
        def forward(self, images):
            return 0 * honest(images) + torch.arange(3)

    trainer(callback := monitor()).validate(OneAnswer(), DATA)
    assert {each.reason[:14] for each in callback.shortcuts.checks} == {"the model give"}
