"""A fit does no work twice, and still sees what is new."""

import pytest
import torch
from cues import honest, scenes
from models import Leaning, Planted, assert_sufficient, like_scans, noise, random_cnn, square
from torch.utils.data import DataLoader, TensorDataset
from training import Changes, failures, loader, monitor, trainer

from rex_captum import REX, REXConfig, find_shortcuts
from rex_captum.callbacks.inputs.recording import Weights
from rex_captum.engine import checks
from rex_captum.shortcuts.kinds import frame
from rex_captum.shortcuts.matching import Scanner

OLD, NEW = square(4, 4), square(22, 20)


@pytest.mark.parametrize(("later", "retained"), [([OLD, NEW], 1), ([NEW], 0)])
def test_evidence_that_comes_late_shows_in_that_very_run(later, retained):
    module, callback = Changes(*[Planted([OLD])] * 2, Planted(later)), monitor(1, every_n_epochs=1)
    data = DataLoader(TensorDataset(Planted([OLD, NEW]).image(32, 32)))
    trainer(callback, max_epochs=4).fit(module, loader(5), data)
    assert [len(each) for (each,) in module.sets] == [1, 1, len(later), len(later)]
    assert module.sets[2][0].masks[:, 22:26, 20:24].any()
    assert [run["retained"] for run in callback.history] == [0, 1, retained, 1]


def test_earlier_masks_are_verified_on_the_new_model():
    images, old, new = noise(8), random_cnn(classes=4), random_cnn(classes=4)
    new[-1].weight.data += 0.3 * noise(1, 16, channels=4)[0]
    earlier = REX(old).explain(images)
    sets = REX(new).explain(images, earlier=[None, *earlier[1:]], allowance=30)
    assert_sufficient(new, images, sets)
    assert all(each.masks.sum(0).max() == 1 for each in sets)
    with pytest.raises(ValueError, match="a set or None for each of the 8"):
        REX(new).explain(images, earlier=earlier[1:])
    with pytest.raises(ValueError, match="allowance must be"):
        REX(new).explain(images, allowance=0)


@pytest.mark.parametrize("axis", [1, 3])
def test_masks_on_a_pattern_are_retained_on_it_and_no_checkpoint_holds_it(axis):
    def model(images):
        return like_scans(images.movedim(axis, 1))

    callback = monitor(2, scan_images=0, config=REXConfig(channel_axis=axis))
    data = TensorDataset(Leaning.images(2, carriers=2).movedim(1, axis))
    trainer(callback).fit(Changes(model), loader(5), DataLoader(data))
    assert (failures(callback), callback.history[1]["retained"]) == ([0, 0], 1)
    assert all(each.flat_fill is None for each in callback.explanations)
    assert len(str(callback.state_dict())) < 3000


@pytest.mark.parametrize("door", ["function", "callback"])
def test_an_audit_checks_the_model_once(door, monkeypatch):
    checked, check = [], checks._Trial.refuse_inconstancy
    monkeypatch.setattr(checks._Trial, "refuse_inconstancy", lambda *x: checked.append(check(*x)))
    data = TensorDataset(*scenes(45))
    if door == "function":
        assert find_shortcuts(honest, data).judged == 3
    else:
        trainer(monitor()).validate(Changes(honest), DataLoader(data, 16))
    # The callback first works out how the step calls the model.
    assert len(checked) == (1 if door == "function" else 3)


@pytest.mark.parametrize("swap", [torch.neg, lambda x: x.flip(0), lambda x: x * (1 + 2e-7)])
def test_any_swap_of_the_weights_is_noticed(swap):
    layer = torch.nn.Linear(1, 2, bias=False).requires_grad_(False)
    validated = layer.weight.copy_(torch.tensor([[1.0], [-1]])).clone()
    weights = Weights(layer)
    layer.weight.copy_(swap(validated))
    with weights.in_place():
        assert torch.equal(layer.weight, validated)
    assert torch.equal(layer.weight, swap(validated))


def test_what_depends_on_the_pixels_alone_is_measured_in_the_first_run_only(monkeypatch):
    measured, measure = [], frame._is_on_plain_ground
    monkeypatch.setattr(
        frame, "_is_on_plain_ground", lambda x: measured.append(len(x)) or measure(x)
    )
    callback, data = monitor(), DataLoader(TensorDataset(*scenes(45)), 16)
    runs, best = set(), Scanner.best
    monkeypatch.setattr(Scanner, "best", lambda *x: runs.add(len(callback.history)) or best(*x))
    trainer(callback).fit(Changes(honest), loader(5), data)
    assert (failures(callback), sum(measured), runs) == ([0, 0], 45, {0})
