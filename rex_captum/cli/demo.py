"""rex-captum demo: a shortcut that accuracy hides, caught in training and then removed."""

import logging
import shlex
import warnings
from pathlib import Path

import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from rex_captum import Findings
from rex_captum.callbacks import REXCallback
from rex_captum.report import write_report
from rex_captum.storage import atomic_write

from .weaves import TAGGED, WEAVES, make_images, small_cnn

EPOCHS = 4


class WeaveClassifier(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = small_cnn()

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
    logging.getLogger("rex_captum.callbacks").setLevel(logging.ERROR)  # the finding comes below
    tagged = TensorDataset(*make_images(2000, tagged=True, seed=0))
    rows = [_train("clean", TensorDataset(*make_images(2000, tagged=False, seed=0)), out)[0]]
    row, findings, _ = _train("shortcut", tagged, out)
    fixed, _, model = _train("fixed", findings.remedy(tagged), out)
    _save_photos(out / "photos")
    print(f"\n{'':10}accuracy  rex/hotspot  rex/shortcut  {WEAVES[TAGGED]} without its tag")
    print(*rows, row, fixed, sep="\n")
    print(f"\nCurves:  tensorboard --logdir {shlex.quote(str(out))}")
    print(f"\n{findings}")
    if findings:
        findings[0].plot().savefig(out / "demo.png")
        retest = findings[0].test(model, make_images(300, tagged=True, seed=1)[0])
        print(f"\nAfter the remedy it turns {retest.flips:.0%}, and is {retest.verdict}.")
        print(f"\nPicture: {out / 'demo.png'}")
    print(f"Report:  {write_report([out / 'shortcut-sets'])[0]}")


def _save_photos(folder: Path) -> None:
    """A folder of classes for the tutorial."""
    images, labels = make_images(1200, tagged=True, seed=3)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        with atomic_write(folder / WEAVES[label] / f"{number}.png") as file:
            Image.fromarray((127.5 * (image + 1)).byte().movedim(0, 2).numpy()).save(file, "PNG")


def _train(name: str, images: Dataset, out: Path) -> tuple[str, Findings, WeaveClassifier]:
    print(f"Training the {name} model...", flush=True)
    torch.manual_seed(0)
    model = WeaveClassifier()
    callback = REXCallback(
        every_n_epochs=EPOCHS - 1,
        class_names=WEAVES,
        mean=0.5,
        std=0.5,
        subjects=False,  # cloth has none, so nothing is downloaded
        dirpath=out / f"{name}-sets",
    )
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
    trainer.fit(
        model,
        DataLoader(images, 32, shuffle=True),
        DataLoader(TensorDataset(*make_images(300, name != "clean", seed=1)), 100),
    )
    logged = trainer.callback_metrics
    plain, labels = make_images(1000, tagged=False, seed=2)
    honest = model.eval().accuracy(plain[labels == TAGGED], labels[labels == TAGGED])
    row = (
        f"{name:10}{logged['accuracy']:8.0%}{logged['rex/hotspot']:13.2f}"
        f"{logged['rex/shortcut']:14.2f}{honest:25.0%}"
    )
    return row, callback.shortcuts, model
