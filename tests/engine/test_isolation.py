"""Explaining changes nothing that it was given."""

import copy
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from models import assert_same_sets, noise, random_cnn
from torch import nn

from rex_captum import REX


class Restless(nn.Module):
    """Writes to its input and a buffer, and draws from every global generator."""

    def __init__(self, fail_at):
        super().__init__()
        self.cnn, self.fail_at = random_cnn(), fail_at
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, images):
        assert not torch.is_grad_enabled()
        torch.rand(1), np.random.rand(), random.random()
        self.calls += 1
        if self.calls == self.fail_at:
            raise KeyboardInterrupt
        return self.cnn(images.mul_(2))


def generators():
    return torch.get_rng_state().tolist(), np.random.get_state()[2:], random.getstate()


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("fail_at", [0, 1, 4])
def test_nothing_changes_even_after_an_exception(fail_at, hidden):
    model, images = Restless(fail_at).train(), noise(2).requires_grad_()
    model.cnn[5].eval()
    flags = [module.training for module in model.modules()]
    state, before = copy.deepcopy(model.state_dict()), generators()
    with pytest.raises(KeyboardInterrupt) if fail_at else nullcontext():
        REX((lambda x: model(x)) if hidden else model).explain(images)
    assert generators() == before
    assert [module.training for module in model.modules()] == flags
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert torch.equal(images, noise(2))
    assert torch.is_grad_enabled()
    assert not nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize(
    "hide",
    [
        lambda model: model,
        lambda model: model.forward,
        lambda model: lambda x: model(x),
        lambda model: lambda x: model.forward(x),
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.compile(lambda x: model(x), backend="eager"),
    ],
)
def test_training_mode_gives_the_result_of_eval_mode(hide):
    model, images = random_cnn().double(), noise(2).double()
    expected = REX(model).explain(images)
    assert_same_sets(REX(hide(model.train())).explain(images), expected)
    assert all(module.training for module in model.modules())
    assert model[1].num_batches_tracked == 0


def test_dropout_that_no_hook_can_see_is_refused():
    class Functional(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x, 0.5, self.training).mean((2, 3))

    model = Functional()
    with pytest.raises(ValueError, match=r"training mode.*\.eval\(\)"):
        REX(lambda x: model.forward(x)).explain(noise(1))
    assert REX(lambda x: model(x)).attribute(noise(1)).any()


def test_explaining_between_forward_and_backward_keeps_the_gradient():
    gradients = []
    for explain in (False, True):
        model = random_cnn().train()
        torch.manual_seed(0)
        loss = model(noise(4)).square().sum()
        if explain:
            REX(model).explain(noise(1))
        loss.backward()
        gradients.append(model[0].weight.grad)
    assert torch.equal(*gradients)


def test_results_do_not_share_memory_with_the_inputs():
    images = noise(1)
    with torch.inference_mode():
        (found,) = REX(random_cnn()).explain(images)
    images.zero_()
    assert torch.equal(found.image, noise(1)[0])


def test_explaining_inside_autocast_leaves_the_weights_their_gradients():
    model, images = random_cnn(), noise(2)
    with torch.autocast("cpu", torch.bfloat16):
        REX(model).explain(images)
        model(images).sum().backward()
    assert all(each.grad is not None for each in model.parameters())
