"""Bad input gets an error that names the cause and the fix."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch
from models import noise, random_cnn

from rex_captum import REX, REXConfig

IMAGES = noise(2)
WITH_NAN = IMAGES.clone().index_fill_(3, torch.tensor(5), torch.nan)


@pytest.mark.parametrize("method", ["attribute", "explain"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": WITH_NAN}, "NaN.*in inputs.*preprocessing"),
        ({"inputs": IMAGES.byte()}, r"uint8.*float\(\) / 255"),
        ({"inputs": IMAGES[:0]}, "empty.*at least one"),
        ({"inputs": IMAGES[0]}, r"\(3, 32, 32\).*\[None\]"),
        ({"inputs": IMAGES[0, 0]}, r"\(32, 32\).*\(N, C, H, W\)"),
        ({"inputs": IMAGES.movedim(1, -1)}, "channels last.*movedim"),
        ({"inputs": IMAGES.numpy()}, "ndarray.*tensor"),
        ({"inputs": (IMAGES, IMAGES)}, "tuple of 2.*additional_forward_args"),
        ({"target": 10}, "out of range.*0 to 9"),
        ({"target": -11}, "out of range"),
        ({"target": [1, 2, 3]}, "3 classes for 2 images"),
        ({"target": torch.tensor([0.5, 1.0])}, "class indices"),
        ({"target": torch.eye(2, 10).long()}, "class indices"),
        ({"baselines": torch.zeros(3, 3, 32, 32)}, "baselines has shape.*match or be 1"),
        ({"baselines": "blur"}, "baselines must be"),
        ({"baselines": float("nan")}, "NaN.*baselines"),
        ({"feature_mask": torch.zeros(5, 5).long()}, "feature_mask has shape"),
        ({"feature_mask": torch.full((32, 32), 0.5)}, "integer ids"),
        ({"feature_mask": torch.full((32, 32), -1)}, "integer ids"),
        ({"feature_mask": torch.arange(3).view(3, 1, 1)}, "between channels"),
        ({"additional_forward_args": torch.zeros(5)}, "5 rows for 2 images"),
        ({"perturbations_per_eval": 0}, "perturbations_per_eval"),
    ],
)
def test_bad_arguments(method, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(REX(random_cnn()), method)(**{"inputs": IMAGES} | arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x, "segmentation.*Wrap"),
        (lambda x: {"out": x}, "segmentation.*Wrap"),
        (lambda x: x.mean((2, 3)) * torch.nan, "NaN.*image 0.*weights"),
        (lambda x: x.mean((2, 3)) / x.std((2, 3)), "NaN.*pixels are removed.*baselines"),
        (lambda x: x.mean((2, 3)).argmax(1), "int64.*logits or probabilities"),
        (lambda x: x.mean((0, 2, 3)), "one row for each"),
        (lambda x: None, "NoneType"),
    ],
)
def test_bad_outputs(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        REX(model).explain(IMAGES)


def test_nan_during_the_search_is_never_a_verdict():
    def model(x):
        share = (x != 0).float().mean((1, 2, 3))[:, None]
        return random_cnn()(x) * torch.where((share > 0) & (share < 0.1), torch.nan, 1)

    with pytest.raises(ValueError, match="NaN"):
        REX(model).explain(IMAGES, baselines=0)


def test_too_many_cells_are_refused():
    with pytest.raises(ValueError, match="limit is 65,536"):
        REX(random_cnn(), REXConfig(superpixel=1)).explain(noise(1, 300, 300))


@pytest.mark.parametrize(
    "setting",
    [
        {"max_explanations": 0},
        {"max_explanations": None},
        {"max_overlap": 1.5},
        {"max_overlap": float("nan")},
        {"superpixel": 2.5},
        {"batch_size": True},
        {"max_passes": 1},
        {"margin": -1},
        {"minimal": "yes"},
        {"output": "softmax"},
    ],
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=f"REXConfig.{next(iter(setting))} must be"):
        REXConfig(**setting)


def test_config_is_frozen_and_plain():
    config = REXConfig.paper(seed=np.int64(3))
    assert (config.iterations, config.split_shape, config.confidence_floor) == (20, 1.1, 0)
    assert type(config.seed) is int
    with pytest.raises(FrozenInstanceError):
        config.seed = 1
