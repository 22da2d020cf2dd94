"""The callback never disturbs the run."""

import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from models import TESTS
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.strategies import FSDPStrategy, ModelParallelStrategy
from torch.utils.data import DataLoader, IterableDataset
from training import KEYS, QUICK, Net, Steps, dataset, failures, ids, loader, monitor, trainer

from rex_captum import REX, REXConfig
from rex_captum.callbacks import REXCallback


@pytest.mark.parametrize("num_images", [4, None])
def test_final_weights_are_bit_identical(num_images):
    weights = []
    for callbacks in ([], [monitor(num_images, dirpath="sets")]):
        pl.seed_everything(0)
        model = Net()
        run = trainer(*callbacks, val_check_interval=3)
        run.fit(model, loader(shuffle=True), loader(8, shuffle=True))
        weights.append(model.state_dict())
        assert "forward" not in vars(model)
        assert not any(module._forward_pre_hooks for module in model.modules())
    assert failures(callbacks[0]) == [0, 0]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_two_processes_agree_with_one(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    script = Path(__file__).with_name("distributed_run.py")
    results = []
    for devices in (1, 2):
        subprocess.run([sys.executable, script, str(devices)], check=True, timeout=240)
        results += [torch.load(f"{devices}-{rank}.pt") for rank in range(devices)]
    alone, first, second = results
    assert first["logged"] == second["logged"]
    assert first["ids"] == second["ids"] == alone["ids"]
    assert first["shortcuts"] == second["shortcuts"] == alone["shortcuts"] != []
    for key, value in alone["logged"].items():
        if key.startswith("broken/"):
            assert first["logged"]["broken/failed"] == 1
        elif not key.endswith("seconds"):
            assert first["logged"][key] == pytest.approx(value, abs=1e-5), key
    assert first["logged"]["all/failed"] == first["logged"]["one/failed"] == 0
    for folder in ("sets1", "sets2"):
        names = sorted(path.name for path in Path(folder).glob("*epoch=001*/*.rex.npz"))
        assert names == [f"0-{place:07d}.rex.npz" for place in range(11)]


@pytest.mark.parametrize("strategy", [FSDPStrategy, ModelParallelStrategy])
def test_sharded_weights_are_refused(strategy):
    run = trainer()
    run._accelerator_connector.strategy = strategy()
    with pytest.raises(ValueError, match="shards the weights"):
        monitor().setup(run, Net(), "fit")


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-mixed", torch.bfloat16), ("bf16-true", torch.bfloat16), ("64-true", torch.float64)],
)
def test_precisions(precision, dtype):
    model, callback, seen = Net(), monitor(), set()
    model.network.register_forward_hook(lambda _, __, logits: seen.add(logits.dtype))
    trainer(callback, precision=precision).fit(model, loader(), loader())
    assert failures(callback) == [0, 0]
    assert callback.history[-1]["count"] > 0
    assert seen == {dtype}


@pytest.mark.parametrize("whole", [False, True])
def test_a_compiled_module(whole):
    torch.compiler.reset()
    model, callback = Net(), monitor()
    if whole:
        model = torch.compile(model, backend="eager")
    else:
        model.network = torch.compile(model.network, backend="eager")
    trainer(callback).fit(model, loader(), loader())
    assert failures(callback) == [0, 0]
    assert callback.history[-1]["count"] > 0


class Stream(IterableDataset):
    def __iter__(self):
        return iter(dataset())


@pytest.mark.parametrize("num_images", [6, None])
@pytest.mark.parametrize(
    ("validation", "options", "runs", "images"),
    [
        (lambda: [loader(3), DataLoader(dataset(3, side=20), 2)], {}, 2, 6),
        (lambda: DataLoader(Stream(), 3), {"limit_val_batches": 2}, 2, 6),
        (lambda: loader(6), {"val_check_interval": 2}, 4, 6),
        (loader, {"limit_val_batches": 1}, 2, 5),
        (loader, {"fast_dev_run": True}, 1, 5),
        (lambda: loader(4), {"num_sanity_val_steps": 0}, 2, 4),
        (loader, {"limit_val_batches": 0}, 0, 0),
    ],
)
def test_ways_to_validate(validation, options, runs, images, num_images):
    callback = monitor(num_images, every_n_epochs=1)
    trainer(callback, **options).fit(Net(), loader(), validation())
    assert failures(callback) == [0] * runs
    assert len(callback.explanations) == images


def test_validate_and_test_sample_their_own_data():
    callback, model = monitor(), Net()
    run, samples = trainer(callback, max_epochs=1), []
    run.fit(model, loader(), loader())
    for stage, seed in ((run.validate, 1), (run.test, 2)):
        samples += ids(callback)
        assert set(stage(model, loader(seed=seed), verbose=False)[0]) >= KEYS
    assert len(set(samples + ids(callback))) == 12
    assert failures(callback) == [0, 0, 0]


@pytest.mark.parametrize(
    "pack",
    [
        lambda x, y: {"label": y, "photo": x, "name": "a"},
        lambda x, y: {"image": x, "depth": x[:1]},
        lambda x, y: (y, x, torch.zeros(1, 16, 16, dtype=torch.long)),
        lambda x, y: x,
    ],
)
def test_forms_of_batch(pack):
    class Unpacks(Net):
        def validation_step(self, batch, batch_idx):
            self(pick(batch))

    def pick(batch):
        values = batch.values() if isinstance(batch, dict) else batch
        return batch if torch.is_tensor(batch) else next(v for v in values if v.shape[1:2] == (3,))

    callback = monitor()
    trainer(callback).validate(Unpacks(), DataLoader([pack(*row) for row in dataset()], 5))
    assert [each.image.shape for each in callback.explanations] == [(3, 16, 16)] * 4


def test_only_the_sanity_check_refuses_an_ambiguous_batch(caplog):
    pairs = DataLoader([(x, y, -x) for x, y in dataset()], 5)
    with pytest.raises(ValueError, match="batch_fn"):
        (run := trainer(monitor())).fit(Net(), pairs, pairs)
    assert run.global_step == 0
    callbacks = monitor(), monitor(batch_fn=lambda batch: batch[:2], prefix="told")
    trainer(*callbacks, num_sanity_val_steps=0).fit(Net(), pairs, pairs)
    assert list(map(failures, callbacks)) == [[1, 1], [0, 0]]
    assert "batch_fn" in caplog.text


def test_a_module_without_forward_fails_before_training():
    class NoForward(Steps, pl.LightningModule):
        def validation_step(self, batch, batch_idx):
            self.network(batch[0])

    with pytest.raises(ValueError, match=r"no forward.*forward_fn"):
        trainer(monitor()).fit(NoForward(), loader(), loader())
    model = NoForward()
    for forward_fn in (lambda module, x: module.network(x), model.network):
        callback = monitor(forward_fn=forward_fn)
        trainer(callback).validate(model, loader())
        assert failures(callback) == [0]


@pytest.mark.parametrize(
    "options",
    [{"num_images": 0}, {"every_n_epochs": 0}, {"mean": 0.5}, {"std": 1}, {"config": {"seed": 1}}],
)
def test_bad_arguments(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        REXCallback(**options)


def no_memory(logits):
    raise torch.OutOfMemoryError("no memory left")


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda logits: logits * torch.nan, "NaN"), (no_memory, "no memory left")]
)
def test_a_failure_is_reported_and_training_goes_on(spoil, cause, epoch, caplog):
    def forward_fn(module, images):
        broken = module.current_epoch == epoch and not module.trainer.sanity_checking
        return spoil(module(images)) if broken else module(images)

    callback = monitor(forward_fn=forward_fn)
    run = trainer(callback, EarlyStopping("rex/count", patience=9), max_epochs=3)
    run.fit(Net(), loader(), loader())
    assert failures(callback) == [each == epoch for each in range(3)]
    assert cause in caplog.text
    failed = callback.history[epoch]
    assert [failed[name] for name in ("count", "diversity", "multi_share", "retained")] == [0] * 4
    assert {failed[name] for name in failed if "hotspot" in name or name == "area"} == {1}


@pytest.mark.parametrize("num_images", [4, None])
def test_a_full_disk_is_reported_and_leaves_no_half_file(num_images, monkeypatch, caplog):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    callback = monitor(num_images, dirpath="sets")
    trainer(callback).fit(Net(), loader(), loader())
    assert failures(callback) == [1, 1]
    assert "No space left" in caplog.text
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_a_run_that_explains_nothing_never_displaces_the_best_checkpoint():
    class Collapses(Net):
        def on_train_epoch_start(self):
            if self.current_epoch:
                self.network[-1].weight.data.zero_()

    names = ("hotspot", "hotspot_worst_class", "area", "unexplained")
    keepers = [ModelCheckpoint(name, "{epoch}", monitor=f"rex/{name}") for name in names]
    callback = monitor(12)
    trainer(callback, *keepers, enable_checkpointing=True).fit(Collapses(0), loader(), loader())
    assert failures(callback) == [0, 0]
    assert {Path(each.best_model_path).stem for each in keepers} == {"epoch=0"}


def test_a_failed_validate_returns_nothing_of_another_model():
    callback, broken = monitor(), Net()
    broken.network[0].weight.data.fill_(torch.nan)
    good, bad = (trainer(callback).validate(each, loader())[0] for each in (Net(), broken))
    assert good["rex/count"] > 0
    assert (bad["rex/failed"], bad["rex/count"], bad["rex/hotspot"]) == (1, 0, 1)
    assert callback.explanations == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forward_fn": lambda module, x: module(x).sigmoid()}, "multilabel"),
        ({"forward_fn": lambda module, x: module(x) + torch.rand(len(x), 1)}, "different answers"),
        ({"removal": lambda images, keep: keep}, "shaped like"),
        ({"ranking": lambda images, targets: images[..., :3]}, "ranking has shape"),
        ({"ranking": "rise", "config": REXConfig(max_passes=50)}, "max_passes"),
        ({"config": REXConfig(iterations=10**7)}, "over the limit"),
    ],
)
def test_what_rex_would_refuse_is_refused_before_training(options, message):
    run = trainer(monitor(**options))
    with pytest.raises(ValueError, match=message):
        run.fit(Net(), loader(), loader())
    assert run.global_step == 0


@pytest.mark.parametrize("num_images", [9, None])
@pytest.mark.parametrize("row", [0, 6])
@pytest.mark.parametrize("fault", ["pixel", "answer", "exception"])
def test_one_bad_image_is_named_and_skipped(fault, row, num_images, caplog):
    class Stumbles(Net):
        def forward(self, images):
            marked = images[:, 0, 0, :1] == 77
            if fault == "exception" and marked.any() and len(images) != 5:
                raise RuntimeError("not this one")
            return self.network(images).where(~marked, torch.nan)

    data = dataset(9)
    data.tensors[0][row, 0, 0, 0] = torch.nan if fault == "pixel" else 77
    callback = monitor(num_images, dirpath="sets")
    validation = DataLoader(data, 5, sampler=[*range(9), 8])
    trainer(callback, max_epochs=1).fit(Stumbles(), loader(), validation)
    assert (failures(callback), len(callback.explanations)) == ([0], 8)
    assert f"Skipped image {row}: " in caplog.text


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork"])
def test_results_come_home_from_spawned_processes(strategy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").resolve()))
    script = Path(__file__).with_name("spawned_run.py")
    printed = subprocess.check_output([sys.executable, script, strategy], text=True, timeout=240)
    assert printed.splitlines()[-1] == "['fit', 'validate'] 4"
    assert not list(Path("temporary").glob("rex*"))


def test_predict_step_can_return_sets():
    class Explains(Net):
        def predict_step(self, batch):
            return REX(self, QUICK).explain(batch[0])

    (sets,) = trainer(precision="bf16-mixed").predict(Explains(), loader(3))
    assert [each.precision for each in sets] == ["bfloat16"] * 3


def test_a_process_group_of_an_earlier_trainer_is_left_alone(monkeypatch):
    monkeypatch.setattr("torch.distributed.all_gather_object", None)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        trainer(callback := monitor(), devices=1).test(Net(), loader())
    finally:
        torch.distributed.destroy_process_group()
    assert failures(callback) == [0]
