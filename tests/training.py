"""A small Lightning module, its data, and a quiet Trainer."""

import pytorch_lightning as pl
import torch
from models import noise, random_cnn
from torch.utils.data import DataLoader, TensorDataset

from rex_captum import REXConfig
from rex_captum.callbacks import REXCallback

KEYS = {  # all but rex/shortcut, which a run must earn
    f"rex/{name}"
    for name in (
        "count multi_share area diversity hotspot passes seconds hotspot_worst_class "
        "hotspot_reliance retained luck unexplained failed"
    ).split()
}
QUICK = REXConfig(max_explanations=3)


class Steps:
    def __init__(self, rate=0.01):
        super().__init__()
        self.network, self.rate = random_cnn(classes=4).train(), rate

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self(batch[0])

    def test_step(self, batch, batch_idx):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate)


class Net(Steps, pl.LightningModule):
    def forward(self, images):
        return self.network(images)


class Changes(Net):
    """It is another model in each epoch. The last stays."""

    def __init__(self, *models):
        super().__init__()
        self.models, self.sets = models, []

    def forward(self, images):
        return self.models[min(self.current_epoch, len(self.models) - 1)](images)

    def on_train_epoch_end(self):
        self.sets.append(self.trainer.callbacks[0].explanations)


class Idle(Changes):
    """Its training costs no time, however large the batches."""

    def training_step(self, batch, batch_idx):
        return None


def epoch_of(images):
    return DataLoader([torch.zeros(images, 1, 1, 1)], batch_size=None)


def dataset(count=21, seed=0, side=16):
    return TensorDataset(noise(count, side, side, seed=seed), torch.arange(count) * 4 // count)


def loader(count=21, seed=0, batch_size=5, **options):
    return DataLoader(dataset(count, seed), batch_size, **options)


def monitor(num_images=4, **options):
    return REXCallback(num_images, **{"config": QUICK} | options)


def trainer(*callbacks, namespace=pl, **options):
    defaults = {
        "max_epochs": 2,
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return namespace.Trainer(callbacks=list(callbacks), **defaults | options)


def ids(callback):
    return [each.origin["image"] for each in callback.explanations]


def failures(callback):
    return [run["failed"] for run in callback.history]
