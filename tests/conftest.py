import os

import matplotlib
import pytest
import torch

from rex_captum.engine import seed_all

matplotlib.use("agg")
torch.set_num_threads(1)  # the models are tiny, and more threads only wait for each other
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def same_draws():
    """Or a test would depend on which others its worker ran before it."""
    seed_all(0, torch.device("cpu"))


@pytest.fixture(scope="module")
def without_things():
    """For tests of something else, since explaining every class takes most of an audit's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rex_captum.shortcuts.kinds.Thing.suspects", lambda sample, target: ())
        yield
