"""Trains on a folder of classes, catches a shortcut, removes it and tests again. See the manual."""

import sys
from pathlib import Path

import pytorch_lightning as pl
import timm
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from rex_captum.callbacks import REXCallback

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
prepare = transforms.ToTensor(), transforms.Normalize(MEAN, STD)
augment = transforms.RandomResizedCrop(96, (0.7, 1)), transforms.ColorJitter(0.1, 0.1)
photos = ImageFolder(Path(sys.argv[1]), transforms.Compose([transforms.Resize((96, 96)), *prepare]))
augmented = ImageFolder(photos.root, transforms.Compose([*augment, *prepare]))
rows = torch.randperm(len(photos), generator=torch.Generator().manual_seed(0)).tolist()
train_set, val_set = (
    Subset(augmented, rows[len(rows) // 4 :]),
    Subset(photos, rows[: len(rows) // 4]),
)


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        name = "mobilenetv3_small_100.lamb_in1k"
        self.network = timm.create_model(name, pretrained=True, num_classes=len(photos.classes))
        torch.nn.init.zeros_(self.network.classifier.weight)

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(dataset, callbacks):
    pl.seed_everything(0)
    model, quiet = Classifier(), {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(max_epochs=3, callbacks=callbacks, default_root_dir="tutorial", **quiet)
    trainer.fit(model, DataLoader(dataset, 32, shuffle=True), DataLoader(val_set, 64))
    print(f"Validation accuracy: {trainer.callback_metrics['accuracy']:.0%}")
    return model


rex = REXCallback(mean=MEAN, std=STD, dirpath="tutorial/sets")
model = train(train_set, callbacks=[rex])

findings = rex.shortcuts
print(findings)
if not findings:
    sys.exit()
findings[0].plot().savefig("tutorial/before.png")

new_model = train(findings.remedy(train_set), callbacks=[])

retest = findings[0].test(new_model, val_set, class_names=photos.classes)
print(retest.verdict, retest)
retest.plot().savefig("tutorial/after.png")
