"""The package as it is installed, and the snippets and examples as they are written."""

import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from models import noise, random_cnn
from owned import CUP_BOX, IMAGE, PATCHES, Detector, regressor, segmenter
from training import Net, loader

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_importing_reaches_every_name_and_not_lightning():
    script = (
        "import sys, rex_captum; [getattr(rex_captum, name) for name in rex_captum.__all__]; "
        "rex_captum.metrics.Hotspot; assert 'pytorch_lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_wheel_installs_one_package_that_works_in_the_checkouts_root():
    for name in ("rex_captum", "callbacks"):
        shutil.copytree(ROOT / name, Path("checkout", name))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "checkout")
    script = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", script], cwd="checkout", check=True, capture_output=True)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert [path.name for path in Path("site").iterdir() if path.suffix == ""] == ["rex_captum"]
    assert Path("site/rex_captum/py.typed").exists()
    sources = [path for name in ("rex_captum", "callbacks") for path in (ROOT / name).rglob("*.py")]
    assert len(list(Path("site").rglob("*.py"))) == len(sources)
    for pattern in ("report/page.*", "report/scripts/*"):
        found = [len(list((base / "rex_captum").glob(pattern))) for base in (Path("site"), ROOT)]
        assert found[0] == found[1] > 0
    script = (
        "import sys; sys.path.insert(1, '../site'); import rex_captum.callbacks as c; "
        "assert 'site' in c.__file__.split('/'), c.__file__"
    )
    subprocess.run([sys.executable, "-c", script], cwd="checkout", check=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_snippets_run(page):
    images = noise(2)
    names = {
        "model": random_cnn(),
        "images": images,
        "labels": random_cnn()(images).argmax(1),
        "module": Net(),
        "train_loader": loader(10),
        "val_loader": loader(4),
    }
    if page.name == "targets.md":
        names |= {"images": IMAGE, "box": CUP_BOX, "label": 2, "true_label": 0, "predicted": 1}
        names |= {"detector": Detector(), "segmenter": segmenter, "regressor": regressor}
        names |= {
            "mask": PATCHES[0],
            "in_rows": lambda x: [torch.tensor([[*CUP_BOX, 1, 2]])] * len(x),
        }
    given = len(names)
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(snippet, names)
    assert len(names) > given + 1
    if "trainer" in names:
        assert names["trainer"].callback_metrics["rex/failed"] == 0


def test_the_tutorial_quotes_its_script():
    quoted = re.findall(
        r"```py\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL
    )
    assert len(quoted) == 4
    assert all(each in (ROOT / "examples/tutorial.py").read_text("utf-8") for each in quoted)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize(
    ("script", "result"), [("beside_captum.py", "*.png"), ("training_run.py", "**/events.*")]
)
def test_examples_run(script, result, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert list(Path().glob(result))
