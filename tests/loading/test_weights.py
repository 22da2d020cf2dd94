"""Checkpoints as training code saves them."""

import os
from argparse import Namespace
from pathlib import Path, PureWindowsPath

import pytest
import torch
from models import random_cnn
from training import Net, loader, trainer

from rex_captum.loading.weights import load_weights

RAW, AVERAGED = (random_cnn(seed, classes=4).state_dict() for seed in (1, 2))


def loaded(path="weights.pt", prefix=None):
    load_weights(network := random_cnn(classes=4), Path(path), prefix)
    return network


def test_a_real_lightning_checkpoint():
    class WithPaths(Net):
        def __init__(self, folder, args):
            super().__init__()
            self.save_hyperparameters()

    module = WithPaths(Path("data"), Namespace(other=PureWindowsPath("C:/data")))
    run = trainer(max_epochs=1)
    run.fit(module, loader(), loader())
    run.save_checkpoint("last.ckpt")
    network = loaded("last.ckpt")
    torch.testing.assert_close(network.state_dict(), module.network.state_dict(), atol=0, rtol=0)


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
            loaded()
    assert torch.equal(loaded(prefix="ema.")[0].weight, state["0.weight"])


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (Path.touch, (Path("ran"),))])
def test_a_checkpoints_code_never_runs(call):
    class Payload:
        def __reduce__(self):
            return call

    torch.save({"state_dict": Payload()}, "weights.pt")
    with pytest.raises(ValueError, match="Save the weights alone"):
        loaded()
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["model", "model_state_dict", "net", "state_dict", "ema"])
def test_weights_under_any_key(key):
    wrapped = {f"module._orig_mod.{name}": value for name, value in RAW.items()}
    optimizer = {"state": {0: {"step": torch.ones(())}}}
    torch.save({key: wrapped, "optimizer": optimizer, "best": torch.ones(())}, "weights.pt")
    torch.testing.assert_close(loaded().state_dict(), RAW)


def test_two_copies_are_named_and_chosen_between():
    torch.save({"state_dict": RAW, "state_dict_ema": {"module": AVERAGED}}, "weights.pt")
    with pytest.raises(ValueError, match=r"state_dict\..*state_dict_ema\.module\."):
        loaded()
    torch.testing.assert_close(loaded(prefix="state_dict").state_dict(), RAW)
    torch.testing.assert_close(loaded(prefix="state_dict_ema.module.").state_dict(), AVERAGED)
    with pytest.raises(ValueError, match="no keys under 'ema'"):
        loaded(prefix="ema")


def test_a_prefix_may_start_inside_the_state_dict():
    copies = {"net": RAW, "ema": AVERAGED}
    state = {f"{copy}.{key}": copies[copy][key] for copy in copies for key in RAW}
    torch.save({"state_dict": state}, "weights.pt")
    torch.testing.assert_close(loaded(prefix="ema.").state_dict(), AVERAGED)


def test_lightnings_own_choice_stands_beside_an_average():
    parts = {"state_dict": AVERAGED, "current_model_state": RAW}
    torch.save(parts | {"pytorch-lightning_version": "2.6.0"}, "weights.pt")
    torch.testing.assert_close(loaded().state_dict(), AVERAGED)
