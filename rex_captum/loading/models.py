"""Builds the model that --model names, with its own preprocessing and class names."""

import hashlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from .class_names import read_class_names
from .text import read_text
from .weights import load_weights

# Their pretrained forms rescale the input, and have extra heads that only training uses.
AUXILIARY_HEADS = {"inception_v3": ("AuxLogits.",), "googlenet": ("aux1.", "aux2.")}


@dataclass(frozen=True)
class ModelOptions:
    """The model and its input.

    Args:
        model: torchvision:NAME, timm:NAME, or FILE.py:FUNCTION for a function that builds yours.
        weights: A state dict, or a checkpoint that holds one.
        weights_prefix: What stands before the model's keys, if the checkpoint holds it twice.
        class_names: A file with one name a line, numbered or not, or a JSON list or map.
        device: Such as cpu or cuda:1. By default the GPU, if there is one.
    """

    model: str
    weights: Path | None = None
    weights_prefix: str | None = None
    size: list[int] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    class_names: Path | None = None
    device: str | None = None


@dataclass(frozen=True)
class Model:
    name: str
    network: nn.Module
    crop: Callable[[Image.Image], Tensor] | None  # to the input's size, with values in 0 to 1
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_names: list[str] | None
    source: str = ""
    device: str = "cpu"
    names_file: list[str] | None = None  # its lines, which saved fingerprints cover
    unused_weights: tuple[str, ...] = ()

    def label(self, index: int) -> str | None:
        return self.class_names[index] if self.class_names else None

    def prepare(self, image: Image.Image) -> Tensor:
        assert self.crop is not None
        pixels = self.crop(image.convert("L") if len(self.mean) == 1 else image)
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (pixels - mean) / std

    def fingerprint(self) -> str:
        """Of all that we can see of it. Output folders hold this, so it must stay as it is."""
        names = self.names_file or self.class_names
        facts = (self.source, str(self.crop), self.mean, self.std, names)
        digest = hashlib.sha256(repr(facts).encode())
        for key, value in self.network.state_dict().items():
            digest.update(key.encode())
            if isinstance(value, Tensor):
                digest.update(value.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


def load_model(options: ModelOptions) -> Model:
    from torchvision import transforms

    names = None if options.class_names is None else read_class_names(options.class_names)
    if options.size is not None and (len(options.size) > 2 or min(options.size) < 1):
        raise ValueError("--size takes a side, or a height and a width, in pixels.")
    kind, _, name = options.model.partition(":")
    if kind in ("torchvision", "timm") and name:
        build = _from_torchvision if kind == "torchvision" else _from_timm
        classes = {"num_classes": len(names)} if names and options.weights else {}
        model = build(name, options, classes)
    else:
        model = _from_file(options)
    if options.weights is not None:
        load_weights(model.network, options.weights, options.weights_prefix, model.unused_weights)
    if options.class_names is not None:
        lines = read_text(options.class_names).strip().splitlines()
        model = replace(model, class_names=names, names_file=[" ".join(e.split()) for e in lines])

    if options.size is not None:
        resize = transforms.Resize((options.size[0], options.size[-1]))
        model = replace(model, crop=transforms.Compose([resize, transforms.ToTensor()]))
    mean, std = tuple(options.mean or model.mean), tuple(options.std or model.std)
    if len(mean) not in (1, 3) or len(std) not in (1, len(mean)) or min(std) <= 0:
        raise ValueError(
            "--mean and --std take three values for RGB or one for grey, with std > 0."
        )
    device = _choose_device(options.device)
    model.network.eval().to(device)
    return replace(model, mean=mean, std=std, device=device)


def _from_torchvision(name: str, options: ModelOptions, classes: dict[str, int]) -> Model:
    from torchvision import models, transforms

    if name not in models.list_models(models):
        raise ValueError(
            f"torchvision has no classifier named {name!r}. torchvision.models.list_models() "
            "gives the names, such as resnet18."
        )
    weights = models.get_model_weights(name).DEFAULT
    preset, pretrained = weights.transforms(), options.weights is None
    spec = source = f"torchvision:{name}"
    # What torchvision sets only when it loads the weights itself.
    arguments: dict[str, Any] = dict(classes)
    if not pretrained and name in AUXILIARY_HEADS:
        arguments |= {"transform_input": True, "aux_logits": False, "init_weights": False}
        source += " with transform_input"
    if not pretrained and name.startswith("vit_"):
        arguments["image_size"] = (options.size or preset.crop_size)[0]
    try:
        network = models.get_model(name, weights=weights if pretrained else None, **arguments)
    except OSError as error:
        raise OSError(
            f"Could not download the weights of {name}: {error}. "
            "Check the connection, or pass a file with --weights."
        ) from error
    resize = transforms.Resize(preset.resize_size, preset.interpolation)
    steps = [resize, transforms.CenterCrop(preset.crop_size), transforms.ToTensor()]
    names = weights.meta["categories"] if pretrained else None
    crop, unused = transforms.Compose(steps), AUXILIARY_HEADS.get(name, ())
    return Model(spec, network, crop, preset.mean, preset.std, names, source, unused_weights=unused)


def _from_timm(name: str, options: ModelOptions, classes: dict[str, int]) -> Model:
    try:
        import timm
        import timm.data
        from torchvision import transforms
    except ImportError as error:
        raise ValueError("timm models need the timm package: pip install timm") from error
    pretrained = options.weights is None
    try:
        network = timm.create_model(name, pretrained, **classes)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise ValueError(
            f"timm could not build {name!r}: {error}. timm.list_pretrained() gives the names."
        ) from error
    inputs = timm.data.resolve_model_data_config(network)
    *steps, _normalise = timm.data.create_transform(**inputs).transforms
    names = None
    if pretrained and (subset := timm.data.infer_imagenet_subset(network)):
        info = timm.data.ImageNetInfo(subset)
        names = [info.index_to_description(i).split(",")[0] for i in range(info.num_classes())]
    spec = f"timm:{name}"
    return Model(
        spec, network, transforms.Compose(steps), inputs["mean"], inputs["std"], names, spec
    )


def _from_file(options: ModelOptions) -> Model:
    file, _, function = options.model.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(
            f"--model {options.model} is not understood. "
            "Use torchvision:NAME, timm:NAME or FILE.py:FUNCTION."
        )
    if missing := [f"--{name}" for name in ("size", "mean", "std") if not getattr(options, name)]:
        raise ValueError(f"Your own model needs {' and '.join(missing)}, as it was trained.")
    source = hashlib.sha256(Path(file).read_bytes() + function.encode()).hexdigest()
    sys.path.insert(0, str(Path(file).resolve().parent))  # for the modules beside it
    build = runpy.run_path(file, run_name=Path(file).stem).get(function)
    network = build() if callable(build) else None
    if not isinstance(network, nn.Module):
        raise ValueError(f"{file} needs a function {function}() that returns a torch.nn.Module.")
    return Model(options.model, network, None, (), (), None, source)


def _choose_device(name: str | None) -> str:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        return str(torch.empty(0, device=name).device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"--device {name} cannot be used: {error}. Try --device cpu.") from error
