"""Hugging Face folders, ONNX files and safetensors, against the models that they came from."""

from pathlib import Path

import onnxruntime
import pytest
import torch
import torchvision
import transformers
from models import assert_same_sets, noise, random_cnn
from safetensors.torch import save_file

from loading.test_models import photo
from rex_captum import REX, ExplanationSet, REXConfig
from rex_captum.cli import main
from rex_captum.loading.models import ModelOptions, load_model

PLAIN = {"mean": [0.5] * 3, "std": [0.25]}
TINY = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "id2label": {0: "ant", 1: "bee"}}


def saved(kind=transformers.ResNetForImageClassification, folder="saved"):
    network = kind(transformers.ResNetConfig(**TINY)).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    for each in (network, processor):
        each.save_pretrained(folder)
    return network, processor


@pytest.mark.parametrize("spec", ["saved", "hf:saved"])
def test_a_hugging_face_model_has_its_own_preprocessing_and_names(spec):
    (network, processor), model = saved(), load_model(ModelOptions(spec))
    own = processor(photo(), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(model.prepare(photo())[None], own)
    assert torch.equal(model.network(own).logits, network(own).logits)
    assert (model.class_names, model.mean, model.std) == (["ant", "bee"], (0.5,) * 3, (0.5,) * 3)
    Path("saved").rename("moved")
    saved(folder="other")
    moved, other = (load_model(ModelOptions(each)).fingerprint() for each in ("moved", "other"))
    assert model.fingerprint() == moved != other


def test_a_backbone_is_not_given_a_random_head():
    saved(transformers.ResNetModel)
    with pytest.raises(ValueError, match="would be random"):
        load_model(ModelOptions("saved"))


def test_a_models_own_code_is_not_run():
    saved()
    Path("saved/own.py").write_text("open('ran', 'w')")
    own = '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    Path("saved/config.json").write_text(own)
    with pytest.raises(ValueError, match="code of its own"):
        load_model(ModelOptions("saved"))
    assert not Path("ran").exists()


class ChannelsLast(torch.nn.Sequential):
    def forward(self, images):
        return super().forward(images.permute(0, 3, 1, 2))


def export(batch=1, free=(), last=False):
    model, example = random_cnn(), noise(batch, 24, 32)
    model, example = (
        (ChannelsLast(model).eval(), example.movedim(1, -1)) if last else (model, example)
    )
    axes = {"x": {axis: f"free{axis}" for axis in free}}
    torch.onnx.export(
        model, (example,), "m.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", [{"batch": 1}, {"batch": 5}, {"free": [0]}, {"last": True}])
def test_an_onnx_export_gets_the_explanations_of_its_original(form):
    export(**form)
    photo().save("a.png")
    assert main("explain a.png --model m.onnx --mean .5 .5 .5 --std .25 --device cpu".split()) == 0
    found = ExplanationSet.load(next(Path("rex-out").glob("*.npz")))
    image = found.image[None]
    assert image.shape == (1, 3, 24, 32)
    assert_same_sets([found], REX(random_cnn(), REXConfig(), reference=image).explain(image))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("free", "options", "message"),
    [
        ((), {}, "needs --mean and --std"),
        ((), {"mean": [0.5] * 2, "std": [1]}, "takes 3 channels"),
        ((), PLAIN | {"size": [64]}, "Leave out --size"),
        ((2, 3), PLAIN, "needs --size"),
    ],
)
def test_flags_that_do_not_fit_an_onnx_file(free, options, message):
    export(free=free)
    with pytest.raises(ValueError, match=message):
        load_model(ModelOptions("m.onnx", **options))


def test_a_damaged_onnx_file():
    Path("m.onnx").write_text("version https://git-lfs")
    with pytest.raises(ValueError, match="Export it again"):
        load_model(ModelOptions("m.onnx", **PLAIN))


def test_a_torchvision_detector_with_weights_in_safetensors():
    name = "ssdlite320_mobilenet_v3_large"
    trained = torchvision.models.get_model(name, weights_backbone=None, num_classes=3)
    save_file(trained.state_dict(), "w.safetensors")
    Path("names.txt").write_text("background\nant\nbee\n")
    options = ModelOptions(
        f"torchvision:{name}", Path("w.safetensors"), class_names=Path("names.txt")
    )
    model = load_model(options)
    image = model.prepare(photo())[None]
    assert torch.equal(image[0], torchvision.transforms.functional.to_tensor(photo()))
    assert torch.equal(model.network(image)[0]["scores"], trained.eval()(image)[0]["scores"])
    Path("w.safetensors").write_text("half")
    with pytest.raises(ValueError, match="damaged"):
        load_model(options)


def test_one_logit_decides_between_two_classes():
    config = transformers.ResNetConfig(**TINY | {"id2label": {0: "bee"}})
    transformers.ResNetForImageClassification(config).save_pretrained("saved")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained("saved")
    assert load_model(ModelOptions("saved")).class_names == ["not bee", "bee"]


def test_a_transformers_own_safetensors_fit_as_weights():
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32
    )
    for folder in ("base", "tuned"):
        (network := transformers.ViTForImageClassification(config).eval()).save_pretrained(folder)
        transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    model = load_model(ModelOptions("base", Path("tuned/model.safetensors")))
    assert torch.equal(model.network(noise(1)).logits, network(noise(1)).logits)


def test_a_processors_padding_is_left_off():
    saved()
    size, padded = {"shortest_edge": 48, "longest_edge": 64}, {"height": 96, "width": 96}
    transformers.DetrImageProcessor(size=size, pad_size=padded).save_pretrained("saved")
    model = load_model(ModelOptions("saved"))
    assert (model.prepare(photo()).shape, model.mean) == ((3, 48, 64), (0.485, 0.456, 0.406))


class Detector(torch.nn.Module):
    """It sees a box of label 1 in a bright image."""

    def __init__(self, form):
        super().__init__()
        self.form = form

    def forward(self, images):
        seen = 20 * images.mean((1, 2, 3))[:, None, None]
        box = 0 * seen + torch.tensor([0.5, 0.5, 1, 1])
        if self.form == "batches":
            return 32 * box, (seen[:, 0] - 10).sigmoid(), (0 * seen[:, 0]).long() + 1
        return seen * torch.tensor([0, 1]) - 10 if self.form == "sigmoid" else seen * torch.tensor(
            [0, 1, 0]
        ) + torch.tensor([-5, -5, 5]), box


@pytest.mark.parametrize("form", ["sigmoid", "softmax", "batches"])
def test_onnx_detectors(form):
    outputs = ["boxes", "scores", "labels"] if form == "batches" else ["logits", "pred_boxes"]
    free = {name: {0: "batch"} for name in ["images", *outputs]}
    names = {"input_names": ["images"], "output_names": outputs, "dynamic_axes": free}
    torch.onnx.export(Detector(form), (noise(2),), "net.onnx", dynamo=False, **names)
    network = load_model(ModelOptions("net.onnx", mean=[0], std=[1])).network
    images = torch.tensor([1.0, 0])[:, None, None, None].expand(2, 3, 32, 32)
    found = REX(network).explain_detections(images)
    assert [[each.target for each in some] for some in found] == [[1], []]


def test_onnx_runtime_gets_the_device_and_never_runs_on_another_in_silence(monkeypatch):
    torch.onnx.export(random_cnn(), (noise(1),), "net.onnx", dynamo=False)
    asked, start = [], onnxruntime.InferenceSession

    def without_its_libraries(name, providers):
        asked.append(providers[0])
        return start(name, providers=providers[1:])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", without_its_libraries)
    with pytest.raises(ValueError, match="cannot run on cuda:1"):
        load_model(ModelOptions("net.onnx", device="cuda:1", **PLAIN))
    assert asked == [("CUDAExecutionProvider", {"device_id": 1})]
