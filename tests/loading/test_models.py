"""Libraries' models, built as their makers build them."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from rex_captum.loading import models
from rex_captum.loading.models import ModelOptions, load_model


def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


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


@pytest.mark.parametrize(
    ("name", "heads"), [("googlenet", True), ("googlenet", False), ("inception_v3", True)]
)
def test_a_fine_tuned_inception_gets_the_input_that_it_was_trained_on(name, heads):
    options = {"transform_input": True, "aux_logits": heads, "init_weights": False}
    trained = torchvision.models.get_model(name, **options).eval()
    trained.fc = torch.nn.Linear(trained.fc.in_features, 2)
    torch.save(trained.state_dict(), "weights.pt")
    Path("names.txt").write_text("ant\nbee\n")
    given = ModelOptions(f"torchvision:{name}", Path("weights.pt"), class_names=Path("names.txt"))
    network, image = load_model(given).network, torch.randn(1, 3, 80, 80)
    assert network.transform_input
    assert torch.equal(network(image), trained(image))


@pytest.mark.parametrize(("size", "side"), [(None, 518), ([224], 224)])
def test_a_vision_transformer_is_built_for_its_input(size, side, monkeypatch):
    monkeypatch.setattr(models, "load_weights", lambda *_: None)  # they would take 2.5 GB
    with torch.device("meta"):
        model = load_model(
            ModelOptions("torchvision:vit_h_14", Path("w"), size=size, device="meta")
        )
    assert model.prepare(photo()).shape[1] == model.network.image_size == side
