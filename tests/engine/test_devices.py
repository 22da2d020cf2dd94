"""The GPU path: what can be checked anywhere, then what needs CUDA."""

import warnings
from itertools import count

import pytest
import torch
from cues import scenes
from models import Planted, assert_same_sets, assert_sufficient, noise, random_cnn, square
from training import Net, failures, loader, monitor, trainer

from rex_captum import REX, RemovalAttribution, REXConfig, find_shortcuts
from rex_captum.engine import oracle
from rex_captum.engine.batching import default_batch_size
from rex_captum.engine.oracle import Oracle
from rex_captum.methods import PRESETS

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=cuda)]


@pytest.mark.parametrize("device", DEVICES)
def test_channels_last_and_autocast_are_honoured(device):
    model, seen = random_cnn().to(device), set()
    images = noise(3).to(device, memory_format=torch.channels_last)

    def note(_, args, output):
        seen.add((args[0].is_contiguous(memory_format=torch.channels_last), output.dtype))

    model.register_forward_hook(note)
    with torch.autocast(device, torch.bfloat16):
        heat = REX(model).attribute(images)
        sets = REX(model).explain(images)
    assert seen == {(True, torch.bfloat16)}
    assert heat.device == images.device
    assert heat.is_contiguous()
    assert all(each.masks.device.type == "cpu" for each in sets)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        Exception("Failed to allocate memory"),
        *map(
            RuntimeError,
            [
                "MPS out of memory",
                "CUDNN_STATUS_NOT_SUPPORTED",
                "Invalid buffer size: 9 GB",
                "GET was unable to find an engine",
            ],
        ),
    ],
)
def test_running_out_of_memory_halves_the_batch(device, error):
    model, images = random_cnn().double().to(device), noise(8).double().to(device)

    def fits(most):
        def forward(batch):
            if len(batch) > most:
                raise error
            return model(batch)

        return REX(forward, REXConfig(batch_size=64))

    assert_same_sets(fits(5).explain(images), fits(64).explain(images))
    with pytest.raises(type(error)):
        fits(0).explain(images)


def test_a_compiled_model_sees_a_few_batch_sizes():
    torch.compiler.reset()
    model, images, sizes = random_cnn().double(), noise(6).double(), set()

    def backend(graph, example_inputs):
        sizes.update(len(each) for each in example_inputs if each.shape[1:] == (3, 32, 32))
        return graph

    compiled = torch.compile(model, backend=backend, dynamic=False)
    config = REXConfig(batch_size=32)
    assert_same_sets(REX(compiled, config).explain(images), REX(model).explain(images))
    assert {32} <= sizes <= {32, 16, 8, 4}


@pytest.mark.parametrize(("count", "most"), [(32, 1.15), (1, 3)])
def test_padding_wastes_few_rows(count, most):
    model, rows = random_cnn(classes=200), []

    def compiled(images):
        rows.append(len(images))
        return model(images)

    compiled._torchdynamo_orig_callable = model
    sets = REX(compiled, REXConfig(batch_size=256)).explain(noise(count, 56, 56))
    assert sum(rows) <= most * sum(each.passes for each in sets)
    assert len(rows) <= 80
    assert set(rows[4:]) <= {4, 8, 16, 32, 64, 128, 256}


def by_view(images):
    return random_cnn()[:3](images).view(len(images), -1)[:, ::400]


def by_memory(images):
    return random_cnn()(images.as_strided(images.shape, (3072, 1024, 32, 1)))


@pytest.mark.parametrize(
    ("model", "expected"), [(random_cnn(), True), (by_view, False), (by_memory, False)]
)
def test_channels_last_is_used_where_the_answers_are_the_same(model, expected):
    layouts = []

    def noting(images):
        layouts.append(images.is_contiguous(memory_format=torch.channels_last))
        return model(images)

    images = noise(2)
    assert_sufficient(model, images, REX(noting).explain(images))
    assert set(layouts[5:]) == {expected}


def test_the_default_batch_suits_the_device_and_the_image():
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert [default_batch_size((side, side), cpu) for side in (28, 224, 4096)] == [256, 8, 1]
    assert [default_batch_size((side, side), gpu) for side in (28, 224, 1024)] == [1024, 256, 12]


def test_few_calls_and_only_grids_cross_to_the_device(monkeypatch):
    model, sent, to_device = Planted([square(8, 8, side=16)]), [], oracle.to_device
    monkeypatch.setattr(oracle, "to_device", lambda a, d: sent.append(a.nbytes) or to_device(a, d))
    images = model.image(112, 112, channels=1).expand(32, -1, -1, -1)
    REX(model, REXConfig(batch_size=256)).explain(images)
    assert len(model.batches) <= 100
    assert sum(sent) / sum(model.batches) < 28 * 28 + 16


def test_a_large_image_needs_no_more_passes():
    passes = []
    for side in (224, 1024):
        model = Planted([square(side // 4, side // 2, side=side // 8)])
        passes.append(REX(model).explain(model.image(side, side, channels=1))[0].passes)
    assert passes[1] < 1.5 * passes[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("removal", [None, "blur", "noise", "inpaint"])
def test_masks_are_verified_and_the_random_state_is_kept(removal, device):
    model = Planted([square(4, 4), square(20, 20)])
    images = model.image(32, 32).repeat(2, 1, 1, 1).to(device)
    state = torch.get_rng_state if device == "cpu" else torch.cuda.get_rng_state
    before = state()
    sets = REX(model, removal=removal).explain(images)
    assert torch.equal(state(), before)
    for each in sets:
        assert len(each) > 0
        assert model(each.masked_images().to(device)).argmax(1).tolist() == [1] * len(each)
    if removal is None:
        assert_sufficient(model, images, sets)
        assert_same_sets(sets, REX(model.cpu()).explain(images.cpu()))


@cuda
def test_starting_a_call_never_waits_for_the_gpu(monkeypatch):
    counts, read = [], Oracle.submit

    def counted(*args):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                readings = read(*args)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("called a synchronizing" in str(each.message) for each in caught))
        return readings

    monkeypatch.setattr(Oracle, "submit", counted)
    REX(random_cnn().cuda(), REXConfig(batch_size=16)).explain(noise(16).cuda())
    assert set(counts) == {0}


@cuda
@pytest.mark.parametrize("name", PRESETS)
def test_presets_on_cuda(name):
    heat = RemovalAttribution.preset(name, random_cnn().cuda()).attribute(noise(2).cuda())
    assert heat.is_cuda
    assert heat.any()


@cuda
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-true"])
def test_the_callback_on_cuda(precision):
    callback = monitor()
    trainer(callback, accelerator="cuda", devices=1, precision=precision).fit(
        Net(), loader(), loader()
    )
    assert failures(callback) == [0, 0]
    assert callback.history[-1]["count"] > 0


def test_another_default_device_is_the_models_alone():
    model, images, seen = random_cnn(), noise(8), set()
    model.register_forward_hook(lambda *_: seen.add(torch.get_default_device().type))
    expected, (cloth, _) = REX(model).explain(images), scenes()
    seen.clear()
    with torch.device("meta"):
        sets, heat = REX(model).explain(images), REX(model).attribute(images[:1])
        findings = find_shortcuts(model, cloth)
    assert_same_sets(sets, expected)
    assert (seen, heat.device.type, findings.images) == ({"meta"}, "cpu", 90)


def rounding_like_tf32(model):
    """Its rounding changes from call to call, though it draws no random number."""
    calls = count()
    return lambda images: (
        (scores := model(images)) + 4e-4 * scores.abs().max() * (next(calls) % 3 - 1)
    )


def test_the_rounding_of_tf32_is_not_taken_for_randomness():
    assert all(len(each) for each in REX(rounding_like_tf32(random_cnn())).explain(noise(2)))


def test_a_score_near_0_does_not_fail_a_run():
    class Rounds(Net):
        def forward(self, images):
            return 10 * images.mean((1, 2, 3))[:, None] + 1e-5 * len(images)

    data, callback = loader(5), monitor(config=REXConfig(output="logits", batch_size=1))
    data.dataset.tensors[0][0] -= data.dataset.tensors[0][0].mean()
    trainer(callback).validate(Rounds(), data)
    assert failures(callback) == [0]
