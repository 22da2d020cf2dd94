"""The callback explains the weights, the arguments and the pixels that were validated."""

import copy
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import pytorch_lightning as pl
import torch
from models import assert_sufficient, noise, random_cnn
from torch.utils.data import DataLoader, Dataset
from training import Net, dataset, failures, ids, loader, monitor, trainer

OTHER = random_cnn(5, classes=4)


def swap_values(module, kept):
    own = copy.deepcopy(module.network.state_dict())
    module.network.load_state_dict(kept.state_dict())
    kept.load_state_dict(own)


def swap_modules(module, kept):
    kept.held, module.network = module.network, getattr(kept, "held", OTHER)


def assert_explains(model, callback):
    assert not any(failures(callback))
    images = torch.stack([each.image for each in callback.explanations])
    assert_sufficient(model, images, callback.explanations)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("moment", "swap", "num_images"),
    [
        ("", swap_values, 4),
        ("_epoch", swap_values, 4),
        ("_epoch", swap_modules, 4),
        ("_batch", swap_values, 4),
        ("_batch", swap_values, None),
    ],
)
def test_weights_that_are_swapped_in_for_validation(moment, swap, num_images, order):
    def fit(*callbacks):
        kept = copy.deepcopy(OTHER)
        hooks = {
            f"on_validation{moment}_{end}": lambda _, __, m, *a: swap(m, kept)
            for end in ("start", "end")
        }
        pl.seed_everything(0)
        model, swapper = Net(), type("Swaps", (pl.Callback,), hooks)()
        trainer(*[swapper, *callbacks][::order], max_epochs=1).fit(model, loader(), loader(7))
        return model.state_dict()

    callback = monitor(num_images)
    torch.testing.assert_close(fit(callback), fit(), atol=0, rtol=0)
    assert_explains(OTHER, callback)


def test_weights_that_the_step_itself_swaps_in():
    class Averages(Net):
        @contextmanager
        def averaged(self):
            swap_values(self, kept := copy.deepcopy(OTHER))
            yield
            swap_values(self, kept)

        def validation_step(self, batch, batch_idx):
            with self.averaged():
                self(batch[0])

    callback = monitor()
    trainer(callback, max_epochs=1).fit(Averages(), loader(), loader())
    assert_explains(OTHER, callback)


def test_lightnings_own_averaging():
    if not hasattr(pl.callbacks, "EMAWeightAveraging"):
        pytest.skip("needs Lightning 2.6")

    class Notes(Net):
        def on_validation_batch_end(self, *_):
            validated.append(copy.deepcopy(self.network))

    validated, callback = [], monitor()
    trainer(pl.callbacks.EMAWeightAveraging(decay=0.9), callback).fit(
        Notes(0.3), loader(), loader()
    )
    assert_explains(validated[-1], callback)


def test_a_model_that_changes_in_another_way_is_a_failure_with_its_cause(caplog):
    class Switches(Net):
        shift = 0

        def forward(self, images):
            return self.network(images).roll(self.shift, 1)

    class Switch(pl.Callback):
        def on_validation_epoch_start(self, trainer, module):
            module.shift = 1

        def on_validation_epoch_end(self, trainer, module):
            module.shift = 0

    callback = monitor()
    trainer(Switch(), callback, max_epochs=1).fit(Switches(), loader(), loader())
    assert failures(callback) == [1]
    assert "other predictions than the validation step got, on 4 of 4" in caplog.text


def test_a_forward_fn_is_held_to_the_steps_predictions():
    class Adjusts(Net):
        def validation_step(self, batch, batch_idx):
            adjusted(self, batch[0]).argmax(1)

    def adjusted(module, images):
        return (module(images) + module(images.flip(3))) / 2 + torch.tensor([0, 0, 0, 30.0])

    callback = monitor(forward_fn=adjusted)
    trainer(callback, max_epochs=1).fit(Adjusts(), loader(), loader())
    assert failures(callback) == [0]
    with pytest.raises(ValueError, match=r"other predictions.*forward_fn"):
        trainer(monitor(forward_fn=lambda m, x: -m(x))).fit(Net(), loader(), loader())


@dataclass(frozen=True)
class Notes:
    shift: torch.Tensor


class Shifts(torch.nn.Module):
    """An image's class is given by what comes with it, in any of several forms."""

    def __init__(self):
        super().__init__()
        self.cnn = random_cnn(classes=4)

    def forward(self, images, notes=None, table=None):
        if isinstance(images, dict):
            images, notes = images["image"], images["notes"]
        notes = getattr(notes, "shift", notes)
        notes = torch.tensor([int(each) for each in notes])
        top = self.cnn(images).sort(1, descending=True).values
        scores = top.gather(1, (torch.arange(4) - notes[:, None]) % 4)
        return scores if table is None else scores @ table


class WithNotes(Net):
    def __init__(self, step):
        super().__init__()
        self.network, self.step = Shifts(), step

    def forward(self, images, notes=None, table=None):
        return self.network(images, notes, table)

    def validation_step(self, batch, batch_idx):
        self.step(self, *batch)


def assert_follows_the_labels(step, num_images=6, **options):
    callback, data = monitor(num_images, **options), dataset(11)
    trainer(callback).validate(WithNotes(step), DataLoader(data, 4))
    assert failures(callback) == [0]
    assert len(callback.explanations) == (num_images or 11)
    for each in callback.explanations:
        row = (data.tensors[0] == each.image).flatten(1).all(1)
        assert each.target == data.tensors[1][row]


@pytest.mark.parametrize("num_images", [6, None])
@pytest.mark.parametrize(
    "step",
    [
        lambda self, x, y: self(x, y),
        lambda self, x, y: self(notes=y, images=x),
        lambda self, x, y: self(x, [str(each) for each in y.tolist()]),
        lambda self, x, y: self(x, Notes(y)),
        lambda self, x, y: self({"notes": y, "image": x}),
        lambda self, x, y: self(x, y - 1, torch.eye(4).roll(1, 1)),  # as long as a batch
        lambda self, x, y: self.network(x, y),
    ],
)
def test_each_image_gets_its_own_rows_of_the_other_arguments(step, num_images):
    assert_follows_the_labels(step, num_images)


@pytest.mark.parametrize("step", [lambda m, x, y: m(x, y), lambda m, x, y: m.network(x, notes=y)])
@pytest.mark.parametrize(
    "forward_fn",
    [
        lambda module, images, *args, **kwargs: module.network(images, *args, **kwargs),
        lambda module, images, notes: module(images, notes),
        lambda module, images, scale=2, notes=None: scale * module(images, notes),
    ],
)
def test_a_forward_fn_gets_the_arguments_that_it_asks_for(step, forward_fn):
    assert_follows_the_labels(step, forward_fn=forward_fn)


def test_a_forward_that_returns_a_loss_when_given_labels():
    class Either(Net):
        def forward(self, images, labels=None):
            logits = self.network(images)
            return logits if labels is None else torch.nn.functional.cross_entropy(logits, labels)

        def validation_step(self, batch, batch_idx):
            self(*batch)

    model, callback = Either(), monitor()
    trainer(callback).validate(model, loader())
    assert_explains(model.eval(), callback)


class Changing(Dataset):
    def __init__(self, module, change):
        self.module, self.change = module, change

    def __len__(self):
        return 20

    def __getitem__(self, row):
        image = noise(20, 16, 16)[row]
        return self.change(image) if self.module.current_epoch else image, row % 4


def enlarge(images):
    return images.repeat_interleave(2, -1).repeat_interleave(2, -2)


@pytest.mark.parametrize("change", [enlarge, lambda images: 3 * images - 1])
@pytest.mark.parametrize("where", ["dataset", "step", "step, shuffled", "dataset, shuffled"])
def test_the_sample_is_the_same_examples_as_the_step_sees_them_now(change, where):
    class Changes(Net):
        def validation_step(self, batch, batch_idx):
            self(change(batch[0]) if self.current_epoch and "step" in where else batch[0])

        def on_validation_end(self):
            samples.append({each.origin["image"]: each.image for each in callback.explanations})

    model, callback, samples = Changes(0), monitor(), []
    data = Changing(model, change if "dataset" in where else torch.clone)
    trainer(callback).fit(model, loader(), DataLoader(data, 3, shuffle="shuffled" in where))
    _, first, second = samples
    assert_explains(model.eval(), callback)
    if where == "dataset, shuffled":  # nothing tells which was which
        now = change(noise(20, 16, 16))
        assert all((now == image).flatten(1).all(1).any() for image in second.values())
    else:
        assert ids(callback) == list(first)
        assert all(torch.equal(change(first[key]), second[key]) for key in first)


def test_a_fixed_sample_leaves_other_batches_unwatched():
    class Notices(Net):
        def validation_step(self, batch, batch_idx):
            watched[-1] += "forward" in vars(self)
            self(batch[0])

        def on_validation_start(self):
            watched.append(0)

    watched = []
    trainer(monitor(2, scan_images=0)).fit(Notices(), loader(), loader(40, batch_size=2))
    assert watched[1] == 20
    assert watched[2] <= 3
