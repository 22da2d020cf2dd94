"""timm's classifiers."""

from typing import Any

from ..weights import recorded_in
from .base import LoadedModel, ModelOptions


def load(name: str, options: ModelOptions, classes: dict[str, Any]) -> LoadedModel:
    import timm
    from torchvision import transforms

    shapes, flags = ({}, {}) if options.weights is None else recorded_in(options.weights)
    try:
        network: Any = timm.create_model(name, options.weights is None, **classes)
    except RuntimeError as error:
        raise ValueError(
            f"timm could not build {name!r}: {error}. timm.list_pretrained() gives the names."
        ) from error
    usual = network.pretrained_cfg
    saved: dict[str, Any] = {}
    for argument, layer, axis in (("in_chans", "first_conv", 1), ("num_classes", "classifier", 0)):
        key = f"{usual.get(layer)}.weight"
        if found := [shapes[x] for x in shapes if f".{x}".endswith(f".{key}")]:
            saved[argument] = found[0][axis]
    colours = {x: tuple(flags.pop(x)) for x in ("mean", "std") if x in flags}
    inputs = timm.data.resolve_data_config(flags | {"in_chans": None}, usual) | colours
    if usual.get("fixed_input_size") and (options.size or options.weights):
        size = options.size or inputs["input_size"][1:]
        saved["img_size"] = size[0], size[-1]
    if saved:
        network = timm.create_model(name, options.weights is None, **saved | classes)
    *steps, _normalise = timm.data.create_transform(**inputs).transforms
    names = usual.get("label_names")
    names = names if names and len(names) == network.num_classes else None
    if not (options.weights or names) and (subset := timm.data.infer_imagenet_subset(network)):
        info = timm.data.ImageNetInfo(subset)
        names = [info.index_to_description(i).split(",")[0] for i in range(info.num_classes())]
    taken = [*colours, *["size"] * bool(flags.keys() & {"img_size", "input_size"})]
    return LoadedModel(
        spec := f"timm:{name}",
        network,
        transforms.Compose(steps),
        inputs["mean"],
        inputs["std"],
        names,
        spec,
        channels=saved.get("in_chans", usual["input_size"][0]),
        origins=dict.fromkeys(taken + ["channels"] * ("in_chans" in saved), str(options.weights)),
    )
