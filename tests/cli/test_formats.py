"""Models and labels as other tools write them, through the command."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from onnx import helper, load, save
from PIL import Image

from rex_captum import ExplanationSet
from rex_captum.cli import main
from rex_captum.loading.class_names import read_class_names
from rex_captum.loading.models import ModelOptions, load_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NAMES = ["red", "green", "blue"]
OWN = "--model net.py:build --size 16 --mean 0 --std 1 --class-names names.txt"


class Brightest(torch.nn.Module):
    def forward(self, images):
        return 10 * images.amax((2, 3))


def photo(path, channel=0, width=16):
    pixels = np.zeros((16, width, 3), np.uint8)
    pixels[4:10, width // 2 - 3 : width // 2 + 3, channel] = 255
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return Image.fromarray(pixels)


@pytest.fixture(autouse=True)
def project(scratch_folder):
    Path("names.txt").write_text("\n".join(NAMES))
    body = '{"forward": lambda _, x: 10 * x.amax((2, 3))}'
    Path("net.py").write_text(f'import torch\nbuild = type("Net", (torch.nn.Module,), {body})')


def explained(words):
    assert main(["explain", *words.split()]) == 0
    sets = map(ExplanationSet.load, Path("rex-out").glob("*.rex.npz"))
    return sorted(sets, key=lambda each: Path(each.name).name)


def export(model, path="net.onnx", given="images", outputs=("scores",), **metadata):
    Path(path).parent.mkdir(exist_ok=True)
    names = {"input_names": [given], "output_names": list(outputs)}
    torch.onnx.export(model, (torch.zeros(1, 3, 16, 16),), path, dynamo=False, **names)
    helper.set_model_props(graph := load(path), {key: str(x) for key, x in metadata.items()})
    save(graph, path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,size,label\nphotos/a.png,1,Red\nphotos/b.png,2,blue\n", "utf-8-sig"),
        ("sep=;\r\nclass;path\r\n0;photos\\a.png\r\n2,0;photos\\b.png\r\n;\r\n", "utf-8"),
        ('"photos/a.png"\tred\n"photos/b.png"\tblue', "utf-16"),
    ],
)
def test_a_csv_gives_files_and_labels(text, encoding):
    for channel, name in enumerate("abc"):
        photo(f"data/photos/{name}.png", channel)
    Path("data/labels.csv").write_text(text, encoding, newline="")
    sets = explained(f"data/labels.csv {OWN}")
    assert [(each.label, each.true_label) for each in sets] == [("red", "red"), ("green", "blue")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,pink", "'pink' is no class"),
        ("file,label\na.png,3", "from 0 to 2"),
        ("file,red,green\na.png,1,0", "the heading 'label'"),
        ("id,label\na,red", "with their suffixes"),
        ("a.png,red\na.png,blue", "two labels"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused(text, message, capsys):
    photo("a.png")
    Path("labels.csv").write_text(text)
    assert main(["explain", "labels.csv", *OWN.split()]) == 1
    assert message in capsys.readouterr().err


def test_nested_folders_under_splits_name_the_classes_and_chance_is_told(capsys):
    for number in range(18):
        photo(
            f"photos/{['train', 'val'][number % 2]}/{'abc'[number % 3]}/monday/{number:02d}.png",
            (number + 1) % 3,
        )
    sets = explained(f"photos {OWN.partition(' --class')[0]} --max-explanations 1")
    assert [(each.true_label, each.label) for each in sets[:3]] == [
        ("a", "b"),
        ("b", "c"),
        ("c", "a"),
    ]
    assert "near chance" in capsys.readouterr().err


def test_a_wordnet_folder_stands_for_its_words():
    photo("photos/n01443537/a.png")
    Path("names.txt").write_text("tench\ngoldfish\ncrane")
    assert explained(f"photos {OWN}")[0].true_label == "goldfish"


@pytest.mark.parametrize("names", ["[red, green, blue]", "\n  1: green\n  0: red\n  2: blue"])
def test_names_from_a_data_yaml(names):
    Path("data.yaml").write_text(f"# mine\npath: ../data\nnc: 3\nnames: {names}\n")
    assert read_class_names(Path("data.yaml")) == NAMES


def test_flags_change_only_what_they_name():
    def model(**flags):
        return load_model(
            ModelOptions("net.py:build", size=[16], **{"mean": [0], "std": [1]} | flags)
        )

    wide = photo("a.png", width=48)
    assert [int((x.prepare(wide)[0] == 1).sum()) for x in (model(crop=1), model())] == [36, 0]
    assert model(grey=True).prepare(wide).std(0).max() == 0
    assert model(mean=[51], std=[102]).mean == (0.2,) * 3
    blue_first = model(bgr=True, mean=[0.1, 0.2, 0.3])
    assert blue_first.mean == (0.3, 0.2, 0.1)
    assert blue_first.network(blue_first.prepare(wide)[None]).argmax() == 2
    assert "mean: 0.1 0.2 0.3, from --mean" in str(blue_first)
    with pytest.raises(ValueError, match="both for 0 to 255"):
        model(mean=[0.5], std=[58])


def test_an_ultralytics_classifier_brings_its_names_and_centre_crop(capsys):
    export(Brightest(), task="classify", imgsz=[16, 16], names=dict(enumerate(NAMES)))
    photo("a.png", 1, width=48)
    (each,) = explained("a.png --model net.onnx")
    assert (each.label, int((each.image == 1).sum())) == ("green", 36)
    assert "class names: 3, first red, from its metadata" in capsys.readouterr().err


def test_an_ultralytics_detector_gives_one_box_for_one_object():
    class Anchors(torch.nn.Module):
        def forward(self, images):
            scores = (20 * images.amax((2, 3)) - 15).sigmoid()[..., None] * torch.tensor([1, 0.9])
            return torch.cat([torch.tensor([[[8.0, 8], [7, 7], [6, 6], [6, 6]]]), scores], 1)

    export(Anchors(), task="detect", imgsz=[16, 16], names=dict(enumerate(NAMES)))
    photo("a.png", 2)
    assert [(x.label, x.goal.box) for x in explained("a.png --model net.onnx")] == [
        ("blue", (5, 4, 11, 10))
    ]


def test_onnx_scores_may_follow_the_label():
    class Both(Brightest):
        def forward(self, images):
            return (scores := super().forward(images)).argmax(1), scores

    export(Both(), outputs=["label", "scores"])
    photo("a.png", 2)
    assert explained("a.png --model net.onnx --mean 0 --std 1")[0].target == 2


@pytest.mark.parametrize("model", ["export", "export/model.onnx"])
def test_an_optimum_folder_brings_names_blue_first_and_sigmoids(model):
    export(Brightest(), "export/model.onnx", "pixel_values", ["logits"])
    facts = {"id2label": dict(enumerate(NAMES[::-1])), "problem_type": "multi_label_classification"}
    transformers.ResNetConfig(**facts).save_pretrained("export")
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    transformers.MobileViTImageProcessor(**sizes).save_pretrained("export")
    photo("a.png")
    (each,) = explained(f"a.png --model {model}")
    assert (each.label, each.goal.kind, int(each.image.sum((1, 2)).argmax())) == ("red", "label", 0)


def test_a_checkpoint_without_a_processor_asks_for_flags():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained("checkpoint")
    with pytest.raises(ValueError, match="needs --size and --mean and --std"):
        load_model(ModelOptions("checkpoint"))
    model = load_model(ModelOptions("checkpoint", size=[16], mean=[0], std=[1]))
    assert model.prepare(photo("a.png")).shape == (3, 16, 16)


def test_a_timm_checkpoint_brings_its_size_channels_and_classes():
    network = timm.create_model("test_vit", img_size=32, in_chans=1, num_classes=5).eval()
    args = Namespace(img_size=32, mean=[0.2], std=[0.3], crop_pct=None)
    torch.save({"state_dict": network.state_dict(), "args": args}, "last.pth.tar")
    model = load_model(ModelOptions("timm:test_vit", Path("last.pth.tar")))
    image = model.prepare(photo("a.png"))[None]
    assert (image.shape, model.mean) == ((1, 1, 32, 32), pytest.approx((0.2,)))
    assert torch.equal(model.network(image), network(image))


def test_a_device_that_onnx_runtime_lacks_is_refused():
    export(Brightest())
    with pytest.raises(ValueError, match="cannot run on mps"):
        load_model(ModelOptions("net.onnx", mean=[0], std=[1], device="mps"))


def test_the_record_names_the_model_and_its_failures():
    photo("photos/a.png")
    Path("photos/b.png").touch()
    assert main(["explain", "photos", *OWN.split()]) == 1
    record = json.loads(Path("rex-out/run.json").read_text())
    assert (record["model"]["model"], record["totals"]["sets"]) == ("net.py:build", 1)
    assert [each["file"] for each in record["failures"]] == ["photos/b.png"]
