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


@pytest.mark.parametrize("channels", [1, 3])
def test_one_mean_serves_as_many_channels_as_the_model_takes(channels):
    Path("net.py").write_text(f"import torch\nbuild = lambda: torch.nn.Conv2d({channels}, 2, 8)")
    model = load_model(ModelOptions("net.py:build", size=[8], mean=[0.5], std=[0.5]))
    assert model.prepare(photo()).shape == (channels, 8, 8)


def test_a_timm_model_keeps_its_own_names_for_a_thousand_classes():
    import timm

    names = [f"moth {number}" for number in range(1000)]
    network = timm.create_model("test_vit.r160_in1k")
    timm.models._hub.save_for_hf(network, "own", {"label_names": names}, safe_serialization=True)
    assert load_model(ModelOptions("timm:local-dir:own")).class_names == names


def test_a_fine_tuned_detector_has_the_batch_norms_of_its_pretrained_form():
    trained = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None)
    torch.save(
        {k: v for k, v in trained.state_dict().items() if "num_batches" not in k}, "weights.pt"
    )
    network = load_model(
        ModelOptions("torchvision:retinanet_resnet50_fpn", Path("weights.pt"))
    ).network
    assert network.backbone.body.bn1.eps == pytest.approx(0, abs=1e-20)
    assert len(network(torch.rand(1, 3, 64, 64))) == 1
