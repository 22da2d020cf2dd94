"""timm's classifiers."""

from typing import Any

from .base import LoadedModel, ModelOptions


def load(name: str, options: ModelOptions, classes: dict[str, Any]) -> LoadedModel:
    import timm
    from torchvision import transforms

    pretrained = options.weights is None
    try:
        network: Any = timm.create_model(name, pretrained, **classes)
    except RuntimeError as error:
        raise ValueError(
            f"timm could not build {name!r}: {error}. timm.list_pretrained() gives the names."
        ) from error
    inputs = timm.data.resolve_model_data_config(network)
    *steps, _normalise = timm.data.create_transform(**inputs).transforms
    names = network.pretrained_cfg.get("label_names")
    names = names if names and len(names) == network.num_classes else None
    if pretrained and not names and (subset := timm.data.infer_imagenet_subset(network)):
        info = timm.data.ImageNetInfo(subset)
        names = [info.index_to_description(i).split(",")[0] for i in range(info.num_classes())]
    spec = f"timm:{name}"
    return LoadedModel(
        spec, network, transforms.Compose(steps), inputs["mean"], inputs["std"], names, spec
    )
