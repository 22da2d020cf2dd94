"""The callback explains the right images, and its figures mean what they say."""

import gc
import warnings
from collections import Counter
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from models import assert_sufficient
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from training import Net, dataset, failures, ids, loader, monitor, trainer

from rex_captum import ExplanationSet, REXConfig
from rex_captum.loading.datasets import fingerprints


def test_the_sample_covers_the_classes_whatever_the_order():
    images = dataset(40).tensors[0]
    labels = torch.tensor([0] * 34 + [1, 1, 1, 1, 2, 3])
    label_of = dict(zip(fingerprints(images), labels.tolist(), strict=True))
    samples = []
    for batch_size, shuffle in ((4, False), (7, True)):
        callback = monitor(6)
        validation = DataLoader(TensorDataset(images, labels), batch_size, shuffle)
        trainer(callback, max_epochs=1).fit(Net(rate=0), loader(), validation)
        samples.append(ids(callback))
    assert samples[0] == samples[1]
    assert Counter(map(label_of.get, samples[0])) == {0: 2, 1: 2, 2: 1, 3: 1}


def test_the_sample_stays_when_each_run_sees_other_batches():
    callback = monitor(dirpath="sets")
    trainer(callback, limit_val_batches=1).fit(Net(), loader(), loader(shuffle=True))
    first, second = (
        {f.name for f in folder.glob("*.rex.npz")} for folder in Path("sets").iterdir()
    )
    assert first == second == {f"{key}.rex.npz" for key in ids(callback)}


def test_fingerprints_tell_near_copies_apart():
    images = torch.eye(256).view(256, 1, 16, 16)
    assert len(set(fingerprints(torch.cat([images, -images, 2 * images])))) == 768
    rgb = dataset().tensors[0]
    assert fingerprints(rgb) == fingerprints(rgb.to(memory_format=torch.channels_last).double())


def normalise(images):
    return (images - 0.5) * 3


class Normalise(nn.Module):
    forward = staticmethod(normalise)


@pytest.mark.parametrize("sanity_steps", [0, 2])
@pytest.mark.parametrize(
    "step",
    [
        lambda self, x: self(normalise(x)),
        lambda self, x: self(images=x.sub_(0.5).mul_(3)),
        lambda self, x: self.forward(normalise(x)),
        lambda self, x: self.network(normalise(x)),
        lambda self, x: self.network(self.normalise(x)),
        lambda self, x: self(normalise(x)) + self(normalise(x).flip(3)),
    ],
)
def test_a_step_that_normalises_is_explained_on_normalised_images(step, sanity_steps):
    class Normalises(Net):
        def validation_step(self, batch, batch_idx):
            step(self, batch[0])

    model, callback = Normalises(), monitor()
    model.normalise = Normalise()
    trainer(callback, max_epochs=1, num_sanity_val_steps=sanity_steps).fit(
        model, loader(), loader()
    )
    images = torch.stack([each.image for each in callback.explanations])
    assert set(fingerprints(images)) <= set(fingerprints(normalise(dataset().tensors[0])))
    assert_sufficient(model.eval(), images, callback.explanations)


def test_a_forward_that_normalises_gets_the_batch_once():
    class Both(Net):
        def forward(self, images):
            return self.network(normalise(images / 255))

        def validation_step(self, batch, batch_idx):
            self.network(normalise(batch[0] / 255))

    images, callback = dataset().tensors[0].mul(50).add(128).clamp(0, 255).byte(), monitor()
    trainer(callback).validate(Both(), DataLoader(TensorDataset(images), 5))
    assert failures(callback) == [0]
    assert set(ids(callback)) <= set(fingerprints(images))


def test_a_forward_that_differs_from_the_step_names_forward_fn():
    class Differs(Net):
        def forward(self, images):
            return self.network(images + 1)

        def validation_step(self, batch, batch_idx):
            self.network(normalise(batch[0]))

    with pytest.raises(ValueError, match="forward_fn"):
        trainer(monitor()).fit(Differs(), loader(), loader())


class ReadsOnePixel(Net):
    """Class k is channel k of the brightest pixel. With none, it is class 3."""

    def forward(self, images):
        evidence = 20 * images.amax((2, 3))
        return torch.cat([evidence.roll(self.rate, 1), torch.full((len(images), 1), 5.0)], 1)


def tagged(fixed_classes):
    images, labels = torch.zeros(24, 3, 32, 32), torch.arange(24) % 3
    for place, label in enumerate(labels.tolist()):
        row, column = (0, 0) if label in fixed_classes else (8 + place // 8 * 8, place % 8 * 4)
        images[place, label, row, column] = 1
    return DataLoader(TensorDataset(images, labels), 8)


@pytest.mark.parametrize("num_images", [24, None])
@pytest.mark.parametrize(
    ("fixed", "hotspot", "worst"), [((), 1 / 24, 0), ((1,), 1 / 3, 1), ((0, 1, 2), 1, 1)]
)
def test_hotspots_and_reliance_on_a_planted_tag(fixed, hotspot, worst, num_images):
    data = tagged(fixed)
    data.dataset.tensors[0][:, 0, -1, -1] = torch.arange(24) / 1000  # so that no two are equal
    (logged,) = trainer(monitor(num_images)).validate(ReadsOnePixel(0), data)
    assert (logged["rex/count"], logged["rex/unexplained"]) == (1, 0)
    assert logged["rex/hotspot"] == pytest.approx(hotspot)
    assert logged["rex/hotspot_worst_class"] == pytest.approx(worst, abs=0.01)
    assert logged["rex/hotspot_reliance"] == pytest.approx(hotspot)


def test_retained_follows_the_weights():
    callback = monitor()
    for shift in (0, 0, 1):
        trainer(callback).validate(ReadsOnePixel(shift), tagged(()))
    assert [run["retained"] for run in callback.history] == [0, 1, 0]


def test_an_audit_saves_every_image_and_holds_few():
    alive = []

    class Counts(Net):
        def on_validation_epoch_end(self):
            gc.collect()
            alive.append(sum(type(each) is ExplanationSet for each in gc.get_objects()))

    callback = monitor(
        None, dirpath="sets", class_names=list("abcd"), mean=torch.zeros(3), std=0.25
    )
    for count in (40, 120):
        trainer(callback).validate(Counts(), loader(count, batch_size=16))
    assert alive[1] <= alive[0]
    _, second = sorted(Path("sets").iterdir())  # the first run's files are still there
    sets = [ExplanationSet.load(path) for path in sorted(second.glob("*.rex.npz"))]
    assert torch.equal(torch.stack([each.image for each in sets]), dataset(120).tensors[0])
    assert sum(map(len, sets)) / 120 == pytest.approx(callback.history[1]["count"])
    assert (sets[0].label, sets[0].std) == ("abcd"[sets[0].target], (0.25,))


def test_other_callbacks_that_call_the_model_mislead_nobody():
    class Bypasses(Net):
        def validation_step(self, batch, batch_idx):
            self.network(normalise(batch[0]))

    class Peeks(pl.Callback):
        def on_validation_batch_start(self, trainer, module, batch, batch_idx):
            module(batch[0])

    model, callbacks = Bypasses(), [monitor(), monitor(prefix="other")]
    filters = list(warnings.filters)
    trainer(*callbacks, Peeks(), max_epochs=1).fit(model, loader(), loader())
    for callback in callbacks:
        assert set(ids(callback)) <= set(fingerprints(normalise(dataset().tensors[0])))
    assert not {"forward", "validation_step"} & set(vars(model))
    assert not [each for each in warnings.filters if each not in filters and "hooks" in str(each)]


@pytest.mark.parametrize("bypass", [False, True])
def test_a_forward_that_gives_features_names_forward_fn(bypass):
    class Embeds(Net):
        def forward(self, images):
            return self.network[:-1](images)

        def validation_step(self, batch, batch_idx):
            self.network(batch[0]) if bypass else self.network[-1](self(batch[0]))

    with pytest.raises(ValueError, match=r"not class scores.*forward_fn"):
        trainer(monitor()).fit(Embeds(), loader(), loader())


def test_a_hugging_face_style_step():
    class ByKeyword(Net):
        def forward(self, pixel_values, labels=None):
            return {"logits": self.network(pixel_values)}

        def validation_step(self, batch, batch_idx):
            self(**batch)

    callback = monitor()
    rows = [{"labels": y, "pixel_values": x} for x, y in dataset()]
    trainer(callback).validate(ByKeyword(), DataLoader(rows, 5))
    assert failures(callback) == [0]


def test_a_run_without_validation_is_told_so(caplog):
    trainer(monitor(), max_epochs=1).fit(Net(), loader(), loader())
    assert "has none" not in caplog.text
    trainer(monitor(), max_epochs=1).fit(Net(), loader())
    assert "has none" in caplog.text


def test_retained_goes_by_the_margin():
    callback, model = monitor(config=REXConfig(margin=10, baseline=0)), ReadsOnePixel(0)
    trainer(callback).validate(model, tagged(()))
    model.forward = lambda images: ReadsOnePixel.forward(model, images) / 2  # the same classes
    trainer(callback).validate(model, tagged(()))
    assert [(run["count"], run["retained"]) for run in callback.history] == [(1, 0), (0, 0)]
