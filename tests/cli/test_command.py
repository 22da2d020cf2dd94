"""rex-captum explain, as people use it."""

import csv
import os
import signal
import struct
import subprocess
import sys
import time
import zlib
from argparse import Namespace
from dataclasses import fields
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
import torchvision
from models import TESTS, random_cnn
from PIL import Image
from training import Net, loader, trainer

from rex_captum import ExplanationSet, REXConfig
from rex_captum.cli import main
from rex_captum.cli.options import parse
from rex_captum.loading.images import decode_image
from rex_captum.loading.models import ModelOptions, load_model

MODEL = "--model net.py:build --size 24 --mean 0.5 0.5 0.5 --std 0.25 --out out".split()


def photo(seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((64, 48), Image.Resampling.BICUBIC)


@pytest.fixture(autouse=True)
def project(scratch_folder):
    Path("net.py").write_text(
        f"import sys\nsys.path.append({str(TESTS)!r})\n"
        "from models import TESTS, random_cnn\n\ndef build():\n    return random_cnn(classes=4)\n"
    )
    Path("photos/more").mkdir(parents=True)
    photo(0).save("photos/a.png")
    photo(1).save("photos/more/a.png")


def explain(*words):
    return main(["explain", "photos", *MODEL, *words])


def summary():
    with open("out/summary.csv", encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def written():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("*.rex.*")}


def test_each_image_gets_a_set_a_picture_and_a_row(capsys):
    for junk in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        Path("photos", junk).write_text("junk")
    Path("names.txt").write_text("=ant\n=bee\n=cat\n=dog\n")
    assert explain("--class-names", "names.txt") == 0
    rows, printed = summary(), capsys.readouterr().out
    assert set(rows) == {"photos/a.png", "photos/more/a.png"}
    assert len(written()) == 4
    for file, row in rows.items():
        saved = ExplanationSet.load(Path("out", row["result"]))
        assert (row["label"], int(row["count"])) == (f"'{saved.label}", len(saved))
        assert f"{file}: {saved.label} ({saved.confidence:.0%}), {len(saved)} expl" in printed
        assert random_cnn(classes=4)(saved.image[None]).argmax() == saved.target


def test_a_second_run_does_only_what_is_new():
    explain()
    before = written()
    photo(2).save("photos/Été 1.JPG")
    assert explain("--batch_size", "3") == 0
    assert before.items() < written().items()
    assert len(summary()) == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--seed", "1"], "other settings"),
        (["--weights", "other.pt"], "another model"),
        (["--size", "20"], "another model"),
        ([], "image has changed"),
    ],
)
def test_other_results_are_neither_taken_nor_overwritten(words, cause, capsys):
    torch.save(random_cnn(1, classes=4).state_dict(), "other.pt")
    explain()
    before = written()
    if not words:
        photo(5).save("photos/a.png")
    assert explain(*words) == 1
    assert cause in capsys.readouterr().err
    assert written() == before
    assert explain(*words, "--overwrite") == 0
    assert written().keys() == before.keys()
    assert written() != before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on(how):
    for seed in range(30):
        photo(seed).save(f"photos/{seed}.png")
    script = "import sys; from rex_captum.cli import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", script, "explain", "photos", *MODEL]) as process:
        while process.poll() is None and len(list(Path("out").glob("*.npz"))) < 2:
            time.sleep(0.01)
        process.send_signal(how)
    assert process.returncode != 0
    done = {path: moment for path, moment in written().items() if path.suffix == ".npz"}
    assert 2 <= len(done) < 32
    assert explain() == 0
    assert done.items() < written().items()
    assert len(summary()) == 32
    assert len(list(Path("out").iterdir())) == 65


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo().rotate(90, expand=True).save(path, exif=exif, quality=98)


GREY = photo().convert("L")
PALETTE = photo().quantize()
AWKWARD = {
    "rotated.jpg": (rotated, photo(), 3),
    "rotated.png": (rotated, photo(), 0),
    "rotated.webp": (rotated, photo(), 4),
    "rotated.tiff": (
        lambda path: photo().rotate(90, expand=True).save(path, tiffinfo={0x0112: 6}),
        photo(),
        0,
    ),
    "cmyk.jpg": (lambda path: photo().convert("CMYK").save(path, quality=98), photo(), 3),
    "progressive.jpg": (lambda path: photo().save(path, progressive=True, quality=98), photo(), 3),
    "grey.png": (GREY.save, GREY, 0),
    "palette.png": (PALETTE.save, PALETTE, 0),
    "rgba.png": (photo().convert("RGBA").save, photo(), 0),
    "deep.png": (Image.fromarray(np.array(GREY).astype(np.uint16) * 257).save, GREY, 0),
    "deep.tif": (Image.fromarray(np.array(GREY).astype(np.uint16) * 257).save, GREY, 0),
    "plain.bmp": (photo().save, photo(), 0),
    "plain.webp": (lambda path: photo().save(path, lossless=True), photo(), 0),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_files_as_people_have_them(name):
    save, clean, loss = AWKWARD[name]
    save(name)
    decoded = np.array(decode_image(Path(name).read_bytes()), float)
    assert np.abs(decoded - np.array(clean.convert("RGB"))).mean() <= loss * 1.5


def test_bad_images_are_named_and_the_rest_explained(capsys):
    causes = {"empty.jpg": "empty", "phone.HEIC": "convert", "huge.png": "limit of 500,000,000"}
    Path("photos/empty.jpg").touch()
    Path("photos/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    header = b"IHDR" + struct.pack(">IIBBBBB", 30000, 30000, 8, 2, 0, 0, 0)
    data = Path("photos/a.png").read_bytes()
    Path("photos/huge.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    for name in ("cut.jpg", "cut.png", "cut.tif", "cut.bmp", "cut.webp", "cut-progressive.jpg"):
        path, causes[name] = Path("photos", name), "truncated"
        photo().save(path, progressive="progressive" in name)
        os.truncate(path, path.stat().st_size * 3 // 4)
    assert explain() == 1
    rows, errors = summary(), capsys.readouterr().err
    assert len(written()) == 4
    for name, cause in causes.items():
        assert cause in rows[f"photos/{name}"]["error"]
        assert f"photos/{name}: {rows[f'photos/{name}']['error']}" in errors


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_files_as_windows_saves_them(encoding):
    names = ["café", "thé", "Größe", "a b"]
    Path("names.txt").write_bytes("\r\n".join([*names[:3], "a\xa0b ", "", ""]).encode(encoding))
    Path("rex.yaml").write_bytes("seed: 4\r\n# réglé\r\nmax-explanations: 2\r\n".encode(encoding))
    assert explain("--class_names", "names.txt", "--config", "rex.yaml", "--seed", "5") == 0
    saved = ExplanationSet.load(next(Path("out").glob("*.npz")))
    assert saved.config == REXConfig(seed=5, max_explanations=2)
    assert load_model(own(class_names=Path("names.txt"))).class_names == names


def test_every_setting_is_a_flag():
    _, options = parse(["explain", "a", "--model", "m", "--max-overlap=0.5", "--minimal"])
    assert {field.name for field in fields(REXConfig)} <= set(options)
    assert (options["max_overlap"], options["minimal"]) == (0.5, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--config", "typo.yaml"], "max_overlaps"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--max_overlap", "2"], "from 0 to 1"),
        (["--class_names", "typo.yaml"], "1 names, but the model has 4"),
        (["--model", "resnet18"], "torchvision:NAME"),
        (["--model", "torchvision:resnet19"], "no classifier named"),
        (["--model", "timm:resnet19"], "timm could not build"),
        (["--model", "net.py:missing"], "function missing()"),
        (["--mean", "0.5"], "one value for each channel"),
        (["--weights", "photos/a.png"], "damaged"),
        (["--device", "abacus"], "--device abacus"),
    ],
)
def test_mistakes_get_one_clear_message(words, cause, capsys):
    Path("typo.yaml").write_text("max_overlaps: 1\n")
    assert explain(*words) == 1
    assert cause in capsys.readouterr().err
    assert not written()


def own(**options):
    return ModelOptions("net.py:build", size=[24], mean=[0.5] * 3, std=[0.25], **options)


def test_a_real_lightning_checkpoint():
    class WithPaths(Net):
        def __init__(self, folder, args):
            super().__init__()
            self.save_hyperparameters()

    module = WithPaths(Path("data"), Namespace(other=PureWindowsPath("C:/data")))
    run = trainer(max_epochs=1)
    run.fit(module, loader(), loader())
    run.save_checkpoint("last.ckpt")
    loaded = load_model(own(weights=Path("last.ckpt"))).network
    torch.testing.assert_close(loaded.state_dict(), module.network.state_dict(), atol=0, rtol=0)


def test_weights_load_strictly():
    state = random_cnn(1, classes=4).state_dict()
    twice = {f"{copy}.{key}": value for copy in ("net", "ema") for key, value in state.items()}
    for saved, message in [
        (dict(list(state.items())[:-1]), "Missing key"),
        (state | {"extra": torch.zeros(1)}, "Unexpected key"),
        (twice, "--weights_prefix"),
    ]:
        torch.save(saved, "weights.pt")
        with pytest.raises(ValueError, match=message):
            load_model(own(weights=Path("weights.pt")))
    loaded = load_model(own(weights=Path("weights.pt"), weights_prefix="ema."))
    assert torch.equal(loaded.network[0].weight, state["0.weight"])


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (Path.touch, (Path("ran"),))])
def test_a_checkpoints_code_never_runs(call):
    class Payload:
        def __reduce__(self):
            return call

    torch.save({"state_dict": Payload()}, "weights.pt")
    with pytest.raises(ValueError, match="Save the weights alone"):
        load_model(own(weights=Path("weights.pt")))
    assert not Path("ran").exists()


def test_torchvision_models_get_their_own_preprocessing(monkeypatch):
    weights = torchvision.models.MobileNet_V3_Large_Weights.DEFAULT  # it resizes to 232, not 256
    monkeypatch.setenv("TORCH_HOME", "cache")
    Path("cache/hub/checkpoints").mkdir(parents=True)
    cached = Path("cache/hub/checkpoints", weights.url.rsplit("/")[-1])
    torch.save(torchvision.models.mobilenet_v3_large().state_dict(), cached)
    model = load_model(ModelOptions("torchvision:mobilenet_v3_large"))
    torch.testing.assert_close(model.prepare(photo()), weights.transforms()(photo()))
    assert model.class_names[285] == "Egyptian cat"


def test_timm_models_get_their_own_preprocessing():
    import timm

    network = timm.create_model("test_vit.r160_in1k")
    torch.save(network.state_dict(), "weights.pt")
    model = load_model(ModelOptions("timm:test_vit.r160_in1k", Path("weights.pt")))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert model.prepare(photo()).shape == (3, 160, 160)
    torch.testing.assert_close(model.prepare(photo()), transform(photo()))


def test_the_demo_tells_its_two_models_apart():
    script = "from rex_captum.cli import main; main(['demo', '--out', 'my demo'])"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    rows = {
        line.split()[0]: line.replace("%", "").split()[1:] for line in printed.splitlines() if line
    }
    clean, shortcut = (list(map(float, rows[name])) for name in ("clean", "shortcut"))
    assert min(clean[0], shortcut[0]) >= 98
    assert clean[1] > 3 > 1.5 > shortcut[1]
    assert clean[2] < 0.2 < 0.8 < shortcut[2]
    assert "tensorboard --logdir 'my demo'" in printed
    assert Image.open("my demo/demo.png").width > 500


def test_someone_elses_summary_is_left_alone(capsys):
    Path("out").mkdir()
    Path("out/summary.csv").write_text("my,own\n")
    assert explain() == 1
    assert "not ours" in capsys.readouterr().err
    assert Path("out/summary.csv").read_text() == "my,own\n"


def test_another_removal_is_another_setting(capsys):
    assert explain("--removal", "blur", "--ranking", "occlusion") == 0
    assert ExplanationSet.load(next(Path("out").glob("*.npz"))).fill.std() > 0
    assert explain("--ranking", "occlusion") == 1
    assert "other settings" in capsys.readouterr().err
