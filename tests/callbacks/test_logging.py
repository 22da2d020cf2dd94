"""What reaches the real loggers, monitors and checkpoints."""

import json
from collections import Counter
from pathlib import Path

import fsspec
import lightning.pytorch
import pytest
import pytorch_lightning as pl
import torch
from models import DATA
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    RichProgressBar,
    TQDMProgressBar,
)
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from pytorch_lightning.strategies import SingleDeviceStrategy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training import KEYS, Net, Steps, failures, ids, loader, monitor, trainer

from rex_captum import ExplanationSet
from rex_captum.callbacks import REXCallback
from rex_captum.loading.datasets import fingerprints
from rex_captum.metrics import ExplanationCount

PICTURES = {"rex/explanations", "rex/class_maps", "rex/count_histogram"}


class UnifiedNet(Steps, lightning.pytorch.LightningModule):
    forward = Net.forward


def frozen(net):
    net.rate, net.network[1].momentum = 0, 0
    return net


def events(logger):
    return EventAccumulator(logger.log_dir, {"images": 0, "histograms": 0}).Reload()


@pytest.mark.parametrize(("namespace", "net"), [(pl, Net), (lightning.pytorch, UnifiedNet)])
def test_no_arguments_log_to_tensorboard(namespace, net):
    callback, logger = REXCallback(), namespace.loggers.TensorBoardLogger("logs")
    # Untrained, the model gives several classes, so that some can be checked for shortcuts.
    trainer(callback, namespace=namespace, logger=logger).fit(
        frozen(net()), loader(), loader(80, 1)
    )
    logged = events(logger)
    assert set(logged.Tags()["scalars"]) >= KEYS | {"rex/shortcut"}
    panels = {f"rex/explanations/{each.target}" for each in callback.explanations}
    assert set(logged.Tags()["images"]) >= PICTURES | panels
    assert max(logged.Images(each)[-1].width for each in panels) < 700
    first = sorted(logged.Tags()["scalars"])[:4]
    assert [tag.split("-")[-1] for tag in first] == ["shortcut", "luck", "count", "failed"]
    assert logged.Scalars(first[2])[-1].value == logged.Scalars("rex/count")[-1].value
    assert logged.Scalars(first[2])[-1].step == logged.Scalars("rex/count")[-1].step
    assert len(callback.explanations) == 32
    assert failures(callback) == [0, 0]
    counts = logged.Scalars("rex/count")
    assert counts[-1].value == ExplanationCount()(callback.explanations) > 0
    assert [each.step for each in logged.Images("rex/explanations")] == [e.step for e in counts]
    assert logged.Histograms("rex/counts")[-1].histogram_value.num == 32


def test_several_loggers_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    board, table = TensorBoardLogger("board"), CSVLogger("table")
    wandb = WandbLogger(offline=True, save_dir=tmp_path)
    mlflow = MLFlowLogger(tracking_uri=(tmp_path / "mlruns").as_uri())
    callback = monitor()
    trainer(callback, logger=[table, board, wandb, mlflow], max_epochs=1).fit(
        Net(), loader(), loader()
    )
    wandb.experiment.finish()
    assert failures(callback) == [0]
    keys = KEYS
    pictures = PICTURES | {f"rex/explanations/{each.target}" for each in callback.explanations}
    assert set(events(board).Tags()["images"]) == pictures
    assert set(Path(table.log_dir, "metrics.csv").read_text().splitlines()[0].split(",")) >= keys
    assert len(list(Path(table.log_dir).rglob("*.png"))) == len(pictures)
    assert len(list(Path("wandb").glob("offline*/**/*.png"))) == len(pictures)
    assert set(mlflow.experiment.get_run(mlflow.run_id).data.metrics) >= keys
    assert len(list(Path("mlruns").rglob("rex_*.png"))) == len(pictures)


def test_without_a_logger_pictures_are_files_and_a_prefix_stays_text():
    trainer(monitor(prefix="../a b"), default_root_dir="root").fit(Net(), loader(), loader())
    assert len(list(Path("root").rglob("explanations-*.png"))) == 2
    assert [path.name for path in Path().iterdir()] == ["root"]


def test_monitors_see_this_epochs_value_and_prefixes_coexist():
    first, second = monitor(), monitor(2, prefix="other", every_n_epochs=2)
    best = ModelCheckpoint(monitor="rex/area", mode="min")
    stop = EarlyStopping("other/count", min_delta=99, patience=2)
    run = trainer(stop, best, first, second, max_epochs=9, enable_checkpointing=True)
    run.fit(Net(), loader(), loader())
    assert [len(first.history), len(second.history)] == [3, 2]
    assert best.best_model_score == min(each["area"] for each in first.history)
    assert first.state_key != second.state_key


def test_a_resumed_run_keeps_its_sample_and_history():
    before = monitor(every_n_epochs=2)
    run = trainer(before, max_epochs=1)
    run.fit(Net(rate=0), loader(), loader())
    run.save_checkpoint("last.ckpt")
    state = torch.load("last.ckpt", weights_only=True)["callbacks"][before.state_key]
    assert len(json.dumps(state)) < 2000  # plain data, and too small for 3,072 pixels

    # More images would change a sample chosen afresh, and the first run after is a skipped one.
    after, more = monitor(every_n_epochs=2), [loader(), loader(60, seed=5)]
    stop = EarlyStopping("rex/count", patience=9)
    trainer(after, stop, max_epochs=3).fit(Net(rate=0), loader(), more, ckpt_path="last.ckpt")
    assert ids(after) == ids(before)
    assert after.history[0] == before.history[0]
    assert [each["epoch"] for each in after.history] == [0, 2]
    assert after.history[1]["retained"] > 0


@pytest.mark.parametrize(("namespace", "net"), [(pl, Net), (lightning.pytorch, UnifiedNet)])
def test_lightning_cli_builds_one_from_yaml(namespace, net, monkeypatch):
    Path("run.yaml").write_text(
        """
        trainer:
          logger: false
          callbacks:
            - class_path: rex_captum.callbacks.REXCallback
              init_args: {num_images: 3, mean: [0, 0, 0], std: 0.5, config: {max_explanations: 1}}
        """
    )
    monkeypatch.setattr("sys.argv", ["train", "--config", "run.yaml"])
    __import__(f"{namespace.__name__}.cli")
    cli = namespace.cli.LightningCLI(net, run=False, save_config_callback=None)
    (logged,) = cli.trainer.validate(cli.model, loader(), verbose=False)
    assert 0 < logged["rex/count"] <= 1
    assert len(cli.trainer.callbacks[0].explanations) == 3


@pytest.mark.parametrize("bar", [None, TQDMProgressBar, RichProgressBar])
def test_the_progress_bar_follows_the_trainers(bar, capsys):
    bars = [bar()] if bar else []
    trainer(monitor(), *bars, enable_progress_bar=bool(bar)).validate(
        Net(), loader(), verbose=False
    )
    printed = "".join(capsys.readouterr())
    assert ("REX" in printed) == bool(bar)
    assert ("%|" in printed) == (bar is TQDMProgressBar)


def test_urls_are_not_made_local(tmp_path):
    root = f"memory://{tmp_path.name}"
    callback = monitor(dirpath=f"{root}/sets")
    for logger in (False, CSVLogger(f"{root}/logs")):
        trainer(callback, logger=logger, default_root_dir=root).validate(Net(), loader())
    assert not list(Path().iterdir())
    files = fsspec.filesystem("memory").find(root)
    assert Counter(name.rpartition(".")[2] for name in files if "rex" in name) == {
        "json": 2,
        "npz": 10,
        "png": 10,
    }
    assert len(ExplanationSet.load(f"memory://{files[-3]}")) > 0


def test_no_reduction_is_asked_for_that_xla_lacks():
    class AsXLA(SingleDeviceStrategy):
        def reduce(self, tensor, group=None, reduce_op=None):
            asked.add(reduce_op)
            return tensor

    asked = set()
    trainer(monitor(), strategy=AsXLA()).validate(Net(), loader())
    assert asked
    assert asked <= {"sum", "mean"}


def test_state_of_version_1_still_loads():
    state = json.loads((DATA / "callback-state-1.json").read_text())
    callback = REXCallback()
    callback.load_state_dict(state)
    assert callback.state_key == "REXCallback{'prefix': 'rex'}"
    assert callback.history == state["history"]
    trainer(callback).validate(Net(rate=0), loader(2))
    assert callback.history[-1]["retained"] == 1
    with pytest.raises(ValueError, match="Upgrade"):
        callback.load_state_dict(state | {"version": 99})


def test_skipped_runs_reach_monitors_but_not_loggers():
    logger, stop = TensorBoardLogger("logs"), EarlyStopping("rex/count", patience=9)
    run = trainer(monitor(every_n_epochs=2), stop, logger=logger, max_epochs=3)
    run.fit(Net(), loader(), loader())
    assert [each.step for each in events(logger).Scalars("rex/count")] == [4, 14]


def test_a_checkpoint_may_lack_a_figure_and_have_others():
    state = json.loads((DATA / "callback-state-1.json").read_text())
    state["history"][0]["from_a_later_release"] = state["history"][0].pop("diversity")
    callback = monitor(every_n_epochs=2)  # so that the next run repeats the last figures
    callback.load_state_dict(state)
    each_time = []
    reader = LambdaCallback(
        on_validation_end=lambda run, _: each_time.append({**run.callback_metrics})
    )
    trainer(callback, reader, num_sanity_val_steps=0).fit(Net(), loader(), loader())
    seen = each_time[0]
    assert set(seen) == KEYS
    assert (seen["rex/count"], seen["rex/diversity"]) == (3, 0)


def test_a_sample_of_version_1_is_found_again_behind_a_step_that_normalises():
    class Normalises(Net):
        def validation_step(self, batch, batch_idx):
            self(2 * batch[0])

    sample = fingerprints(2 * loader().dataset.tensors[0][[3, 17]])
    callback = monitor(2)
    callback.load_state_dict(
        {"version": 1, "runs": 0, "sample": sample, "history": [], "previous": {}}
    )
    trainer(callback).fit(Normalises(), loader(), loader())
    assert ids(callback) == sample


@pytest.mark.parametrize("stops_early", [False, True])
def test_the_last_epoch_is_looked_at(stops_early):
    logger, callback = TensorBoardLogger("logs"), monitor(every_n_epochs=5)
    stop = [EarlyStopping("rex/count", min_delta=99, patience=2)] * stops_early
    model = Net()
    trainer(callback, *stop, logger=logger, max_epochs=9 if stops_early else 3).fit(
        model, loader(), loader()
    )
    assert [each["epoch"] for each in callback.history] == [0, 2]
    assert [each.step for each in events(logger).Scalars("rex/count")] == [4, 14]
    assert [each.step for each in events(logger).Images("rex/explanations")] == [4, 14]
    for each in callback.explanations:
        assert model.eval()(each.image[None]).softmax(1).max().item() == pytest.approx(
            each.confidence, abs=1e-5
        )


def test_pictures_follow_a_step_that_the_module_logs():
    class ByEpoch(Net):
        def on_validation_epoch_end(self):
            self.log("step", 100.0 + self.current_epoch)

    trainer(monitor(), logger=(logger := TensorBoardLogger("logs"))).fit(
        ByEpoch(), loader(), loader()
    )
    read = events(logger)
    for some in (
        read.Scalars("rex/count"),
        read.Scalars("at-a-glance/rex/3-count"),
        read.Images("rex/explanations"),
    ):
        assert [each.step for each in some] == [100, 101]


def test_a_state_of_version_2_goes_on():
    state, callback = json.loads((DATA / "callback-state-2.json").read_text()), monitor()
    callback.load_state_dict(state)
    kept = "runs", "sample", "history", "announced", "started"
    assert [callback.state_dict()[key] for key in kept] == [state[key] for key in kept]
    previous, fills = callback.state_dict()["previous"], dict(state["fills"])
    for key, stored in state["previous"].items():
        assert previous[key] == stored | {"fill": fills[stored["target"]]}
    trainer(callback).validate(Net(), loader(40))
    assert {each["id"] for each in state["sample"]} <= set(ids(callback))
