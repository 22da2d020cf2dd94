"""Every door on a device that is not the CPU: CUDA if there is one, and the suite's stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cues import has_logo, honest, scenes, stamp
from models import Leaning, assert_same_sets, noise, random_cnn
from owned import CUP_BOX, IMAGE, PATCHES, Detector, regressor, segmenter
from shortcuts.test_kinds import SCALE, planted
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, TensorDataset
from training import Net, failures, loader, monitor, trainer

from rex_captum import REX, RemovalAttribution, find_shortcuts, targets

standin = sys.modules.get("standin")
DEVICE = "standin" if standin else "cuda"
off_host = pytest.mark.skipif(
    not (standin or torch.cuda.is_available()), reason="needs CUDA, or pytest -p standin"
)
counts_waits = pytest.mark.skipif(not standin, reason="needs pytest -p standin")


@pytest.mark.skipif(standin is not None, reason="it is loaded")
def test_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "standin", "-p", "no:cacheprovider"]
    variables = os.environ | {"PYTEST_ADDOPTS": "", "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([*command, __file__], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    assert "passed, 1 skipped" in done.stdout


def remote(model):
    """It insists on the device, and answers there."""

    def forward(images):
        assert images.device.type == DEVICE
        return tree_map_only(torch.Tensor, lambda each: each.to(DEVICE), model(images.cpu()))

    return forward


@off_host
@pytest.mark.parametrize("removal", [None, "blur", "noise", "inpaint"])
def test_explanations_are_those_of_the_cpu(removal):
    model, images = random_cnn(classes=4).double(), noise(8).double()
    expected = REX(model, removal=removal).explain(images)
    rex = REX(model.to(DEVICE), removal=removal)
    assert_same_sets(sets := rex.explain(images.to(DEVICE)), expected)
    assert all(each.passed.all() for each in rex.verify(images.to(DEVICE), sets))


@off_host
@pytest.mark.parametrize("name", [None, "occlusion", "rise", "lime", "shap"])
def test_maps_stay_on_the_device(name):
    def make(model):
        return RemovalAttribution.preset(name, model) if name else REX(model)

    model, images = random_cnn().double(), noise(1, 16, 16).double()
    heat = make(remote(model)).attribute(images.to(DEVICE))
    assert heat.device.type == DEVICE
    torch.testing.assert_close(heat.cpu(), make(model).attribute(images))


@off_host
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (Detector(), targets.Box(CUP_BOX, 2)),
        (segmenter, targets.Region(PATCHES[0], 1)),
        (regressor, targets.Value(within=0.5)),
        (random_cnn(), targets.Versus(0, 1)),
    ],
)
def test_targets(model, target):
    sets = REX(remote(model)).explain(IMAGE.to(DEVICE), target=target)
    assert_same_sets(sets, REX(model).explain(IMAGE, target=target))


def leans(images):
    return honest(images) + has_logo(images)[:, None] * 500.0 * (torch.arange(3) == 1)


def with_logos(count):
    images, labels = scenes(count)
    return TensorDataset(images, labels), list(stamp(images, range(1, count, 3)))


@off_host
def test_a_function_and_a_dataset_go_to_the_device_that_is_named():
    data, carriers = with_logos(45)
    boxes = torch.tensor([[0, 30, 40, 40]]).expand(45, 4)
    findings = find_shortcuts(remote(leans), data, device=DEVICE, subjects=boxes)
    assert (findings[0].kind, findings[0].carriers) == ("patch", carriers)
    assert findings[0].test(remote(honest), data, device=DEVICE).verdict == "cleared"
    assert findings.remedy(data, device=DEVICE, subjects=boxes)[1][0].is_cpu


@off_host
@pytest.mark.parametrize("name", ["bars", "vignette", "stickers", "white balance", "dark", "blur"])
def test_each_kind_is_found(name):
    data, model = planted(name)
    found = [
        find_shortcuts(model, data, **SCALE),
        find_shortcuts(remote(model), data, device=DEVICE, **SCALE),
    ]
    assert str(found[0][0]) == str(found[1][0])


def on_device(callback, **options):
    where = standin.trainer_options() if standin else {"accelerator": "cuda", "devices": 1}
    return trainer(callback, **where, **options)


class Leans(Net):
    def training_step(self, batch, batch_idx):
        return None

    def forward(self, images):
        return remote(leans)(images)


@off_host
def test_the_callback():
    (data, carriers), callback = with_logos(45), monitor(8, dirpath="sets")
    on_device(callback).fit(Leans(), loader(5), DataLoader(data, 16))
    assert failures(callback) == [0, 0]
    assert callback.shortcuts[0].carriers == carriers
    assert callback.history[-1]["retained"] == 1


@counts_waits
def test_the_weights_come_to_the_host_once_a_run():
    module, callback = Net(), monitor(None, scan_images=0)
    module.register_parameter("large", torch.nn.Parameter(torch.zeros(12345)))
    standin.fetched.clear()
    on_device(callback).validate(module, loader(15))
    assert failures(callback) == [0]
    assert standin.fetched.count(12345) == 2  # the other is Lightning's, as it leaves the device


@counts_waits
def test_donors_are_asked_ahead_and_buffers_cost_one_wait():
    model, calls = Leaning(), []
    model.register_forward_hook(lambda _, args, __: calls.append(args[0].device.type))
    images = Leaning.images(12, carriers=5)
    network = torch.nn.Sequential(*[torch.nn.BatchNorm2d(3, 0) for _ in range(30)]).to(DEVICE)
    REX(model).explain(images)
    on_cpu = len(calls)
    standin.fetched.clear()
    REX(lambda x: remote(model)(network(x))).explain(images.to(DEVICE))
    assert len(calls) - on_cpu < on_cpu
    assert len(standin.fetched) < 2 * (len(calls) - on_cpu) + 20  # `remote` waits once a call
