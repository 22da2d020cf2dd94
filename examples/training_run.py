"""A Lightning run on images with a planted shortcut, which rex/hotspot gives away."""

import pytorch_lightning as pl
import torch
from glyphs import make_images, tiny_cnn
from torch.utils.data import DataLoader, TensorDataset

from rex_captum.callbacks import REXCallback


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = tiny_cnn()

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 5e-3)


if __name__ == "__main__":
    pl.seed_everything(0)
    train = DataLoader(TensorDataset(*make_images(2000, shortcut=True, seed=0)), 32, shuffle=True)
    validation = DataLoader(TensorDataset(*make_images(200, shortcut=True, seed=1)), 100)
    trainer = pl.Trainer(max_epochs=2, callbacks=[REXCallback()])
    trainer.fit(Classifier(), train, validation)
    for name, value in trainer.callback_metrics.items():
        print(f"{name:26}{value:8.2f}")
    print("See the pictures with: tensorboard --logdir lightning_logs")
