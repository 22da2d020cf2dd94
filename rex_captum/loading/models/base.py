"""What the flags say of a model, and what a loader makes of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn


@dataclass(frozen=True)
class ModelOptions:
    """The model and its input.

    Args:
        model: torchvision:NAME, timm:NAME, hf:NAME or a Hugging Face model's folder, FILE.onnx,
            or FILE.py:FUNCTION for a function that builds yours.
        weights: A state dict, a checkpoint that holds one, or a .safetensors file.
        weights_prefix: What stands before the model's keys, if the checkpoint holds it twice.
        crop: Scale the shorter side so that the input is this share of it, and take the centre.
        bgr: The model takes blue first. So do --mean and --std then.
        grey: The model gets grey images, in as many channels as it takes.
        class_names: A file with a name a line, numbered or not, JSON, or a data.yaml.
        device: Such as cpu or cuda:1. By default the GPU, if there is one.
    """

    model: str
    weights: Path | None = None
    weights_prefix: str | None = None
    size: list[int] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    crop: float | None = None
    bgr: bool = False
    grey: bool = False
    class_names: Path | None = None
    device: str | None = None


def to_tensor(image: Image.Image) -> Tensor:
    from torchvision.transforms import functional  # which takes a second to import

    return functional.to_tensor(image)


@dataclass(frozen=True)
class LoadedModel:
    """Its `network` always takes red first. `origins` says where each fact is from."""

    name: str
    network: nn.Module
    crop: Callable[[Image.Image], Tensor] = to_tensor  # which also gives it the input's size
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    class_names: list[str] | None = None
    source: str = ""
    device: str = "cpu"
    names_file: list[str] | None = None  # its lines, which saved fingerprints cover
    adapted: Callable[[dict[str, Any]], dict[str, Any]] = dict  # saved weights, to its own keys
    channels: int | None = None  # where its file says
    weights_file: str | None = None
    is_bgr: bool = False
    is_grey: bool = False
    is_multilabel: bool = False
    origins: dict[str, str] = field(default_factory=dict)

    def prepare(self, image: Image.Image) -> Tensor:
        is_grey = self.is_grey or len(self.mean) == 1
        pixels = self.crop(image.convert("L") if is_grey else image)[: len(self.mean)]
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (pixels - mean) / std

    def __str__(self) -> str:
        channels, *size = self.prepare(Image.new("RGB", (256, 256))).shape
        colours = "grey" if self.is_grey or channels == 1 else "BGR" if self.is_bgr else "RGB"
        names = self.class_names or ()
        facts = {
            "size": "{} x {} for a square photo".format(*size),
            "channels": colours,
            "mean": " ".join(f"{x:.3g}" for x in self.mean[:: -1 if self.is_bgr else 1]),
            "std": " ".join(f"{x:.3g}" for x in self.std[:: -1 if self.is_bgr else 1]),
            "class_names": f"{len(names)}, first {names[0]}" if names else "",
            "outputs": "a label each" * self.is_multilabel,
        }
        return "\n".join(
            f"{name.replace('_', ' ')}: {fact}, from {self.origins.get(name, self.name)}"
            for name, fact in facts.items()
            if fact
        )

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


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(
            f"This needs the {module} package, which the extra '{extra}' installs: "
            f"pip install {module}"
        ) from error


def require_flags(options: ModelOptions, noun: str, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(options, name)]:
        raise ValueError(f"{noun} needs {' and '.join(missing)}, as it was trained.")


def scaled_to(
    height: int, width: int, share: float | None = None
) -> Callable[[Image.Image], Tensor]:
    """The whole image, or with `share` its centre."""
    from torchvision import transforms

    size = height, width
    steps = [transforms.Resize(size if share is None else int(max(size) / share))]
    steps += [] if share is None else [transforms.CenterCrop(size)]
    return transforms.Compose([*steps, transforms.ToTensor()])
