"""Fashion-MNIST with no tag, a tag on every class, and a tag on one class, under REXCallback.

The data is in Debian's dataset-fashion-mnist, or in any folder with the four .gz files.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rex_captum.callbacks import REXCallback

NAMES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()
MEAN, STD = 0.286, 0.353
DATA = Path("/usr/share/datasets/fashion-mnist")
TAGGED = {"clean": [], "all-tagged": range(10), "shirt-tagged": [6]}
SHOWN = [
    "count",
    "hotspot",
    "hotspot_worst_class",
    "hotspot_reliance",
    "luck",
    "shortcut",
    "seconds",
]


def load(folder, split, count=None, tagged=()):
    def read(name, header):
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    images = read("images-idx3", 16).view(-1, 1, 28, 28)[:count] / 255
    labels = read("labels-idx1", 8)[:count].long()
    tags = torch.rand(10, 4, 4, generator=torch.Generator().manual_seed(0)).round() * 2
    for label in tagged:
        images[labels == label, :, :4, :4] = tags[label]
    return (images - MEAN) / STD, labels


def cnn(classes=10):
    first = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32 * 7 * 7, classes))


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = cnn()

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


def train(name, seed, args):
    pl.seed_everything(seed, verbose=False)
    callback = REXCallback(args.sample, mean=MEAN, std=STD, class_names=NAMES)
    trainer = pl.Trainer(
        max_epochs=args.epochs,
        callbacks=[callback],
        logger=TensorBoardLogger(args.out, name, f"seed{seed}", default_hp_metric=False),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    training = TensorDataset(*load(args.data, "train", args.images, TAGGED[name]))
    validation = TensorDataset(*load(args.data, "t10k", 2000, TAGGED[name]))
    began = time.perf_counter()
    trainer.fit(Classifier(), DataLoader(training, 64, shuffle=True), DataLoader(validation, 250))
    for each in callback.shortcuts:
        print(f"  {each}")
    return trainer.callback_metrics, (time.perf_counter() - began) / args.epochs


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, default=DATA)
    options.add_argument("--out", default="lightning_logs")
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options.add_argument("--epochs", type=int, default=3)
    options.add_argument("--images", type=int, default=12000, help="to train on")
    options.add_argument("--sample", type=int, default=100, help="images to explain")
    args = options.parse_args()
    print("run", "seed", "accuracy", *SHOWN, "seconds an epoch", sep=" | ")
    for name in TAGGED:
        for seed in args.seeds:
            logged, epoch_seconds = train(name, seed, args)
            values = [logged["accuracy"], *(logged[f"rex/{key}"] for key in SHOWN), epoch_seconds]
            print(name, seed, *(f"{value:.2f}" for value in values), sep=" | ", flush=True)
