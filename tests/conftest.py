import matplotlib
import pytest
import torch

matplotlib.use("agg")
torch.set_num_threads(1)  # the models are tiny, and more threads only wait for each other


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
