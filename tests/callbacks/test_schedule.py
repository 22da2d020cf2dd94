"""When the callback runs and seeks shortcuts, and that each run is a whole search."""

import json

import pytest
import torch
from cues import has_logo, honest, leaning, scenes, stamp
from models import DATA, Leaning, assert_same_sets, noise, random_cnn
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import BatchSampler, DataLoader, TensorDataset
from training import QUICK, Changes, Idle, Net, epoch_of, failures, loader, monitor, trainer

from rex_captum import REX

PLAIN, LABELS = scenes(60)
TAGGED = PLAIN.clone()
stamp(TAGGED, range(1, 60, 3))


def batches(images, labels=LABELS):
    return DataLoader(TensorDataset(images, labels), 20)


def epochs(callback):
    return [run["epoch"] for run in callback.history]


def alarms(callback):
    return [run.get("shortcut") for run in callback.history]


def explaining(**options):
    return monitor(scan_images=0, **options)


def passes_of_a_run():
    callback = explaining()
    trainer(callback, max_epochs=1).fit(Idle(random_cnn(classes=4)), epoch_of(1), loader())
    return callback.state_dict()["run_passes"]


@pytest.mark.parametrize(
    ("share", "expected", "told"),
    [
        (0.01, [0, 7], "about every 1"),
        (0.4, [0, 3, 6, 7], "about every 3 epochs"),
        (1.2, list(range(8)), "after every epoch"),
    ],
)
def test_it_runs_once_the_training_has_cost_four_runs(share, expected, told, caplog):
    images, callback = round(share * 4 * passes_of_a_run() / 3), explaining()
    trainer(callback, max_epochs=8).fit(Idle(random_cnn(classes=4)), epoch_of(images), loader())
    assert epochs(callback) == expected
    (line,) = [line for line in caplog.messages if "every_n_epochs=1" in line]
    assert told in line


def test_a_run_counts_every_pass_that_it_makes():
    rows, model = [], random_cnn(classes=4)
    module = Idle(lambda images: rows.append(len(images)) or model(images))
    callback = monitor()
    trainer(callback, max_epochs=1, num_sanity_val_steps=0).fit(module, epoch_of(1), loader(40))
    assert callback.state_dict()["run_passes"] == sum(rows) - 40


def test_a_loader_without_a_batch_size_is_counted_too():
    data, callback = loader(20).dataset, explaining()
    batched = DataLoader(data, batch_sampler=BatchSampler(range(20), 7, drop_last=False))
    trainer(callback).fit(Net(), batched, loader())
    assert callback.state_dict()["trained"] == 2 * 3 * 20


def test_the_schedule_survives_a_resume():
    data, callback = epoch_of(round(0.4 * 4 * passes_of_a_run() / 3)), explaining()
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    run = trainer(explaining(), saver, max_epochs=8, enable_checkpointing=True)
    run.fit(Idle(random_cnn(classes=4)), data, loader())
    resumed = trainer(callback, max_epochs=8)
    resumed.fit(Idle(random_cnn(classes=4)), data, loader(), ckpt_path="saved/epoch=4.ckpt")
    assert epochs(callback) == [0, 3, 6, 7]


@pytest.mark.parametrize("kind", [ModelCheckpoint, EarlyStopping])
@pytest.mark.parametrize(("prefix", "expected"), [("rex", [0, 1, 2]), ("other", [0, 2])])
def test_a_monitored_key_is_fresh_at_every_validation(kind, prefix, expected):
    callback, other = explaining(), explaining(prefix="other")
    reader = kind(monitor=f"{prefix}/count")
    run = trainer(callback, other, reader, max_epochs=3, enable_checkpointing=True)
    run.fit(Net(), loader(), loader())
    assert epochs(callback) == expected


def stops_at(epoch):
    def stop(trainer, _):
        trainer.should_stop = trainer.current_epoch == epoch

    return LambdaCallback(on_train_epoch_end=stop)


@pytest.mark.parametrize("every", [None, 1])
@pytest.mark.parametrize("how", ["max_epochs", "max_steps", "unforeseen"])
def test_the_last_run_seeks_in_full_however_the_fit_ends(how, every):
    def is_lit(images):
        return images[:, 2, 0, 0] > 9

    def light(images):
        return images + 20 * (torch.arange(3) == 2).view(3, 1, 1)

    ends = {"max_epochs": 3, "max_steps": -1} if how == "max_epochs" else {"max_epochs": 9}
    ends |= {"max_steps": 7} if how == "max_steps" else {}
    callback, logger = monitor(every_n_epochs=every, cues={"lit": light}), TensorBoardLogger("logs")
    run = trainer(callback, *[stops_at(2)] * (how == "unforeseen"), logger=logger, **ends)
    run.fit(Changes(honest, honest, leaning(is_lit)), loader(10), batches(PLAIN))
    assert [(each.kind, each.target) for each in callback.shortcuts] == [("lit", 1)]
    assert (epochs(callback)[-1], alarms(callback)[-1], callback.shortcuts.judged) == (2, 1, 3)
    logged = EventAccumulator(logger.log_dir).Reload()
    # No all-clear is logged for the run between, which did not look.
    assert [each.value for each in logged.Scalars("rex/shortcut")][:2] == [0, 1]
    assert "rex/shortcuts/1" in logged.Tags()["images"]


@pytest.mark.parametrize(("images", "expected"), [(1, {0, 3}), (10**6, {0, 1, 2, 3})])
def test_new_shortcuts_are_sought_as_often_as_the_training_affords(images, expected):
    sought, module = set(), Idle(honest)
    cues = {"none": lambda batch: sought.add(module.current_epoch) or batch}
    callback = monitor(every_n_epochs=1, cues=cues)
    trainer(callback, max_epochs=4).fit(module, epoch_of(images), batches(PLAIN))
    assert (sought, epochs(callback)) == (expected, [0, 1, 2, 3])


def test_explanations_that_turn_other_images_get_their_class_searched_at_once():
    callback = monitor(12, every_n_epochs=1)
    module = Changes(honest, leaning(has_logo), honest)
    trainer(callback, max_epochs=4).fit(module, loader(5), batches(TAGGED))
    assert alarms(callback) == [0, 1, 0, 0]


class LosesTheCue(Changes):
    def val_dataloader(self):
        return batches(PLAIN if self.current_epoch else TAGGED)


@pytest.mark.parametrize(("later", "expected"), [(leaning(has_logo), 1), (honest, 0)])
def test_a_finding_is_retested_though_the_images_have_lost_its_cue(later, expected):
    callback = monitor(every_n_epochs=1)
    run = trainer(callback, max_epochs=3, reload_dataloaders_every_n_epochs=1)
    run.fit(LosesTheCue(leaning(has_logo), later), loader(5))
    assert alarms(callback) == [1, expected, expected]
    assert [each.carriers for each in callback.shortcuts] == [[]] * expected


@pytest.mark.parametrize(("images", "expected"), [(PLAIN, 1), (TAGGED, 0)])
@pytest.mark.parametrize("version", [3, None])
def test_after_a_resume_the_alarm_stays_until_a_trial_clears_it(images, expected, version, caplog):
    before, after = monitor(), monitor(every_n_epochs=1)
    trainer(before, max_epochs=1).fit(Changes(leaning(has_logo)), loader(5), batches(TAGGED))
    old = json.loads((DATA / "callback-state-3.json").read_text())
    after.load_state_dict(old if version else before.state_dict())
    trainer(after).fit(Changes(honest), loader(5), batches(images))
    assert alarms(after) == [1, expected, expected]
    assert caplog.text.count("neither confirm nor clear the patch of class 1") == expected


@pytest.mark.parametrize("same_trainer", [False, True])
def test_each_fit_starts_afresh(same_trainer, caplog):
    used, new = monitor(), monitor()
    run = trainer(used, max_epochs=1)
    run.fit(Changes(leaning(has_logo)), loader(5), batches(TAGGED))
    run = run if same_trainer else trainer(used)
    run.fit_loop.max_epochs = 2
    run.fit(Changes(honest), loader(5), batches(PLAIN))
    trainer(new).fit(Changes(honest), loader(5), batches(PLAIN))
    assert set(alarms(used)[1:]) == {0}
    assert used.history[1]["retained"] == 0
    assert used.state_dict()["sample"] == new.state_dict()["sample"]
    trainer(used, max_epochs=1).fit(Changes(leaning(has_logo)), loader(5), batches(TAGGED))
    assert caplog.text.count("found a shortcut") == 2


@pytest.mark.parametrize("count", [9, 32])
def test_every_run_gives_what_explain_gives_on_those_weights(count):
    models = [random_cnn(seed, classes=4).double() for seed in range(3)]
    module, callback = Changes(*models), explaining(num_images=count, every_n_epochs=1)
    data = DataLoader(TensorDataset(noise(40).double(), torch.arange(40) % 4), 8)
    trainer(callback, max_epochs=3).fit(module, loader(5), data)
    for model, sets in zip(models, module.sets, strict=True):
        assert_same_sets(sets, REX(model, QUICK).explain(torch.stack([x.image for x in sets])))


def test_a_class_with_only_whole_images_is_unexplained_and_told(caplog):
    images = Leaning.images(8, carriers=4)

    def needs_every_pixel(batch):
        is_whole = (batch[:, None] == images[None, :4]).flatten(2).all(2).any(1)
        return torch.stack([torch.zeros(len(batch)), 8.0 * is_whole - 4], 1)

    def only_carriers(output, batch):
        return [1] * int(output.argmax())

    callback = explaining(num_images=8, target_fn=only_carriers)
    (logged,) = trainer(callback).validate(
        Changes(needs_every_pixel), DataLoader(TensorDataset(images), 4)
    )
    assert [each.areas.tolist() for each in callback.explanations] == [[1]] * 4
    figures = [logged[f"rex/{name}"] for name in ("unexplained", "count", "hotspot", "failed")]
    assert figures == [1, 0, 1, 0]
    assert "nothing smaller than the whole image for 4 of 4 images of class 1" in caplog.text


@pytest.mark.parametrize("scan_images", [0, 512])
def test_a_model_that_gives_one_class_is_told_as_that(scan_images, caplog):
    callback = monitor(scan_images=scan_images, class_names=["wool", "silk", "linen"])
    module = Changes(lambda images: 0 * honest(images) + torch.arange(3))
    trainer(callback).fit(module, loader(5), batches(PLAIN))
    assert failures(callback) == [0, 0]
    assert caplog.text.count("gives nearly every image one class, linen (60 of 60)") == 1
    assert "more images" not in caplog.text + str(callback.shortcuts)
