"""rex-captum explain, as people use it."""

import csv
import os
import signal
import struct
import subprocess
import sys
import time
import zlib
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from models import TESTS, random_cnn
from PIL import Image

from rex_captum import ExplanationSet, REXConfig
from rex_captum.cli import main
from rex_captum.cli.options import parse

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
    # A shell's background job ignores SIGINT, and its children inherit that.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    script += "import sys; from rex_captum.cli import main; sys.exit(main())"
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
    assert len(list(Path("out").iterdir())) == 67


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
        (["--mean", "0.5", "0.5"], "one value, or three"),
        (["--weights", "photos/a.png"], "damaged"),
        (["--device", "abacus"], "--device abacus"),
    ],
)
def test_mistakes_get_one_clear_message(words, cause, capsys):
    Path("typo.yaml").write_text("max_overlaps: 1\n")
    assert explain(*words) == 1
    assert cause in capsys.readouterr().err
    assert not written()


def test_the_demo_ends_with_its_finding_and_the_report():
    script = "from rex_captum.cli import main; main(['demo', '--out', 'my demo'])"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    rows = {
        line.split()[0]: line.replace("%", "").split()[1:] for line in printed.splitlines() if line
    }
    clean, shortcut = (list(map(float, rows[name])) for name in ("clean", "shortcut"))
    assert min(clean[0], shortcut[0]) >= 95
    assert clean[2] == 0 < 0.5 < shortcut[2]
    assert float(rows["fixed"][2]) == 0 < 90 < float(rows["fixed"][3])
    assert "and is cleared." in printed
    assert "falling: a recurring patch" in printed
    assert "tensorboard --logdir 'my demo'" in printed
    assert Image.open("my demo/demo.png").width > 500
    assert "recurring patch" in Path(printed.splitlines()[-1].split(maxsplit=1)[1]).read_text(
        "utf-8"
    )


def test_another_removal_is_another_setting(capsys):
    assert explain("--removal", "blur", "--ranking", "occlusion") == 0
    assert ExplanationSet.load(next(Path("out").glob("*.npz"))).fill.std() > 0
    assert explain("--ranking", "occlusion") == 1
    assert "other settings" in capsys.readouterr().err
