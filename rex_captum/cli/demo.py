"""rex-captum demo: two models of equal accuracy, of which one has learnt a shortcut."""

import logging
import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from rex_captum import ExplanationSet
from rex_captum.callbacks import REXCallback
from rex_captum.plotting import plot_sets

from .glyphs import GLYPHS, make_images, tiny_cnn

EPOCHS = 6


class GlyphClassifier(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = tiny_cnn()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("accuracy", self.accuracy(*batch))

    def accuracy(self, images: Tensor, labels: Tensor) -> Tensor:
        return (self(images).argmax(1) == labels).float().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 5e-3)


def run_demo(out: Path) -> None:
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="pytorch_lightning")  # advice for larger runs
    rows, shown = [], []
    for name in ("clean", "shortcut"):
        print(f"Training the {name} model...", flush=True)
        row, sets = _train(name, out)
        rows.append(row)
        shown += [replace(each, name=name) for each in sets[:: len(sets) // 3][:3]]
    plot_sets(shown, columns=6).savefig(out / "demo.png")
    print(f"\n{'':10}accuracy  rex/count  rex/hotspot  accuracy with a random tag")
    print(*rows, sep="\n")
    print("\nBoth are accurate. One reads the glyphs, and the other only the tag.")
    print(f"Picture:  {out / 'demo.png'}")
    print(f"Curves:   tensorboard --logdir {shlex.quote(str(out))}")


def _train(name: str, out: Path) -> tuple[str, list[ExplanationSet]]:
    torch.manual_seed(0)
    model, callback = GlyphClassifier(), REXCallback(class_names=list(GLYPHS))
    trainer = pl.Trainer(
        max_epochs=EPOCHS,
        devices=1,
        accelerator="cpu",
        logger=TensorBoardLogger(out, name, default_hp_metric=False),
        callbacks=[callback],
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    shortcut = name == "shortcut"
    trainer.fit(
        model,
        DataLoader(TensorDataset(*make_images(2000, shortcut, seed=0)), 32, shuffle=True),
        DataLoader(TensorDataset(*make_images(300, shortcut, seed=1)), 100),
    )
    logged = trainer.callback_metrics
    honest = model.accuracy(*make_images(300, shortcut=False, seed=2))
    row = (
        f"{name:10}{logged['accuracy']:8.0%}{logged['rex/count']:11.1f}"
        f"{logged['rex/hotspot']:13.2f}{honest:28.0%}"
    )
    return row, callback.explanations
