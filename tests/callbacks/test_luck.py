"""The callback measures its fills in every run, and says how much luck is left."""

import pytest
import torch
from models import Leaning
from torch.utils.data import DataLoader, TensorDataset
from training import Net, loader, monitor, trainer

from rex_captum import REXConfig

DATA = DataLoader(TensorDataset(Leaning.images(12, carriers=5)), 6)


class Drifts(Net):
    """In each epoch another fill would be the best, by a little."""

    def forward(self, images):
        level = images.flatten(1).median(1).values * (-1) ** self.current_epoch
        return Leaning()(images) + level[:, None].clamp(-1, 1) * torch.arange(2)


def fills(callback):
    return {each.flat_fill for each in callback.explanations if each.target == 1}


@pytest.mark.parametrize("num_images", [12, None])
def test_luck_is_logged_and_measuring_removes_it(num_images):
    measured, on_zero = (
        monitor(num_images),
        monitor(num_images, prefix="zero", config=REXConfig(baseline=0)),
    )
    (logged,) = trainer(measured, on_zero).validate(Drifts(), DATA)
    assert logged["rex/luck"] == 0
    assert logged["zero/luck"] > 0.5
    assert all(each.masks.sum() == 64 for each in measured.explanations if each.target == 1)


def test_a_fill_follows_the_weights_also_through_a_resume():
    before, after, fresh = monitor(12), monitor(12), monitor(12, prefix="fresh")
    run = trainer(before, max_epochs=1)
    run.fit(Drifts(), loader(5), DATA)
    run.save_checkpoint("last.ckpt")
    trainer(after, fresh).fit(Drifts(), loader(5), DATA, ckpt_path="last.ckpt")
    assert fills(before) != fills(after) == fills(fresh)
    assert after.history[-1]["retained"] > 0
